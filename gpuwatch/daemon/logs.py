"""Logs for a terminal or for the journal, which keeps its own time and reads a priority from each line."""

import logging
import os
import sys

from gpuwatch.text import printable

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
# The HTTP client would log the secret URLs, and the server a line for each bad request.
_LIBRARY_LEVELS = {"httpx": logging.CRITICAL, "httpcore": logging.CRITICAL, "uvicorn": logging.ERROR}


class _Formatter(logging.Formatter):
    def __init__(self, *, for_journal: bool) -> None:
        super().__init__()
        self._for_journal = for_journal

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower():7} "
        if self._for_journal:
            prefix = f"<{_PRIORITIES.get(record.levelno, 2)}>"
        return "\n".join(prefix + printable(line) for line in super().format(record).split("\n"))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(for_journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name, level in _LIBRARY_LEVELS.items():
        logging.getLogger(name).setLevel(level)


def set_level(level: str) -> None:
    logging.getLogger("gpuwatch").setLevel(level.upper())


def _stderr_is_journal() -> bool:
    if not (stream := os.environ.get("JOURNAL_STREAM")):
        return False
    stderr = os.fstat(sys.stderr.fileno())
    return stream == f"{stderr.st_dev}:{stderr.st_ino}"
