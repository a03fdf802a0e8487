"""Starts the daemon's parts, reloads them on SIGHUP, and stops them on SIGTERM."""

import asyncio
import gc
import logging
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack

from prometheus_client import ProcessCollector

from gpuwatch import __version__
from gpuwatch.alerts.store.database import Database
from gpuwatch.alerts.store.store import Store
from gpuwatch.config import places
from gpuwatch.config.secrets import with_secrets
from gpuwatch.config.settings import Settings
from gpuwatch.config.values import Address
from gpuwatch.daemon import logs, systemd
from gpuwatch.daemon.monitor import Monitor
from gpuwatch.daemon.sampler import Sampler
from gpuwatch.errors import UserError
from gpuwatch.sampling.snapshot import Source
from gpuwatch.web.app import create_app
from gpuwatch.web.board import Board
from gpuwatch.web.metrics import family
from gpuwatch.web.server import Server, listen_locally, listen_on, load_tls

log = logging.getLogger(__name__)


def serve(load: Callable[[], Settings], open_source: Callable[[Settings], Source]) -> None:
    """Runs until it is told to stop. `load` is called again at each reload."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until it can reload
    logs.start_logging()
    settings = with_secrets(load())
    logs.set_level(settings.log_level)
    tls = load_tls(settings.access)
    with ExitStack() as cleanup:
        board = Board(settings, Store(Database(places.state_folder(settings))))
        tcp = cleanup.enter_context(listen_on(settings.listen))
        socket_path = places.socket_to_serve(settings)
        if local := listen_locally(socket_path):
            cleanup.callback(socket_path.unlink, missing_ok=True)
        monitor = Monitor(board)
        cleanup.callback(monitor.close)
        sampler = Sampler(open_source(settings), monitor, board)
        board.health_metrics.append(ProcessCollector(registry=None).collect)
        url = f"{'https' if tls else 'http'}://{Address(settings.listen.host, tcp.getsockname()[1])}"
        log.info("gpuwatch %s serves %s, with its state in %s", __version__, url, places.state_folder(settings))
        monitor.notifier.start()
        asyncio.run(_run(board, sampler, _Reloader(load, board, monitor, tls), tcp, local))
    log.info("stopped")


class _Reloader:
    def __init__(
        self, load: Callable[[], Settings], board: Board, monitor: Monitor, tls: ssl.SSLContext | None
    ) -> None:
        self._load, self._board, self._monitor, self.tls = load, board, monitor, tls
        self._at_start = _needs_restart(board.settings)
        self._succeeded = True
        help_text = "0 if the last reload was refused, and the settings from before it are in use."
        board.health_metrics.append(lambda: [family("config_last_reload_successful", help_text, self._succeeded)])

    def reload(self) -> None:
        try:
            settings = with_secrets(self._load())
            load_tls(settings.access, self.tls)
        except UserError as error:
            self._succeeded = False
            log.error("the reload is refused, and the old settings stay: %s", error)
            return
        self._monitor.configure(settings)
        logs.set_level(settings.log_level)
        self._succeeded = True
        log.info("the settings are reloaded")
        if changed := [name for name, value in _needs_restart(settings).items() if value != self._at_start[name]]:
            log.warning("a restart is needed for the change to %s", ", ".join(changed))


def _needs_restart(settings: Settings) -> dict[str, object]:
    return {
        "listen": settings.listen,
        "state_dir": settings.state_dir,
        "host_name": settings.host_name,
        "access.socket": settings.access.socket,
        "whether TLS is on": bool(settings.access.tls_cert),
    }


async def _run(
    board: Board, sampler: Sampler, reloader: _Reloader, tcp: socket.socket, local: socket.socket | None
) -> None:
    stop, loop, app = asyncio.Event(), asyncio.get_running_loop(), create_app(board)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, reloader.reload)
    servers = [Server(app, stop, reloader.tls).serve([tcp]), *([Server(app, stop).serve([local])] if local else [])]
    gc.collect()
    gc.freeze()  # what start-up built stays for good, so the collector need not walk it again
    sampler.start()
    try:
        await asyncio.gather(*servers)
    finally:
        systemd.notify("STOPPING=1")
        sampler.stop()
