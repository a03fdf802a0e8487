"""The watching half of `gpuwatch run`: samples the machine for as long as the job lives."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from gpuwatch.config.loading import load_settings
from gpuwatch.config.settings import Settings
from gpuwatch.diagnosis.companion import Companion, Note, Summary
from gpuwatch.diagnosis.targets import without
from gpuwatch.errors import UserError
from gpuwatch.sampling.live import LiveBox
from gpuwatch.sampling.pacing import paced

EAGER_INTERVAL_S, EAGER_FOR_S = 1.0, 30.0  # so that a short job is seen at all


def escort(
    pid: int, lifeline: int, config_file: Path | None, tell: Callable[[Note], None], end: Callable[[Summary], None]
) -> None:
    """`lifeline` yields the job's running time when it ends, or nothing if the wrapper was killed."""
    logging.disable()  # stderr is the job's
    try:
        settings = load_settings(config_file)
    except UserError as error:
        settings = Settings()
        tell(Note(f"{error}. The job goes on, and is watched with the default settings"))
    companion, speaking = Companion(settings, pid), threading.Lock()

    def watch() -> None:
        try:
            with closing(LiveBox(settings.host_name, [pid])) as box:
                eager = paced(box, min(EAGER_INTERVAL_S, settings.interval), EAGER_FOR_S)
                for snapshot in chain(eager, islice(paced(box, settings.interval), 1, None)):
                    with speaking:
                        for note in companion.take(without(os.getpid(), snapshot)):
                            tell(note)
        except Exception as error:
            with speaking:
                tell(Note(f"stopped watching after an error of its own: {error!r}. The job goes on"))

    # A look can hang in the driver, and the summary must not wait for it.
    threading.Thread(target=watch, daemon=True).start()
    seconds = os.read(lifeline, 64)
    speaking.acquire()  # for good
    if seconds:
        end(companion.conclude(float(seconds)))
