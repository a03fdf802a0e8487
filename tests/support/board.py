"""A daemon without threads, sockets or a real clock: snapshots go in, and the app answers in process."""

from fastapi.testclient import TestClient

from gpuwatch.alerts.store.database import Database
from gpuwatch.alerts.store.store import Store
from gpuwatch.config.settings import Settings
from gpuwatch.daemon.monitor import Monitor
from gpuwatch.web.app import create_app
from gpuwatch.web.board import Board
from tests.support.cases import WALL_AT_START


class StillDaemon:
    """`box` is a `CaseBox`, or anything else with `snapshot(time, span)`. `settings` are as in the config file."""

    def __init__(self, folder, box, **settings):
        self.folder, self.box, self.time = folder, box, 0.0
        self.settings = Settings.model_validate(settings)
        self.start()

    def start(self):
        store = Store(Database(self.folder, lambda: self.time))
        self.board = Board(self.settings, store, lambda: self.time, lambda: WALL_AT_START + self.time)
        self.monitor, self.app = Monitor(self.board), create_app(self.board)
        self.http = self.client()

    def crash(self):
        """Loses whatever has not been committed, as SIGKILL does."""
        self.board.store.database.close()

    def run(self, seconds, interval=5):
        steps = []
        for _ in range(int(seconds / interval)):
            self.time += interval
            steps.append(self.monitor.take(self.box.snapshot(self.time, interval)))
        return steps

    def client(self, address="127.0.0.1", uid=None, server="127.0.0.1"):
        """A client at this address, or on the Unix socket as this uid."""
        client = TestClient(self.app, f"http://{server}", client=(address, 50000))
        if uid is not None:
            client.app_state["peer_uid"] = uid
        return client

    def json(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()
