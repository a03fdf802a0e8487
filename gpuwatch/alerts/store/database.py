"""The SQLite file: who may open it, its schema, and what happens when it fails."""

import errno
import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gpuwatch.errors import UserError

log = logging.getLogger(__name__)

FILE_NAME = "gpuwatch.db"
RETRY_AFTER_S = 30.0

# Each entry takes the file from one version to the next. Add entries; never change one.
MIGRATIONS = (
    """
    CREATE TABLE documents (collection TEXT, key TEXT, body TEXT NOT NULL, PRIMARY KEY (collection, key));
    CREATE TABLE past_alerts (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, resolved_at REAL NOT NULL,
        kind TEXT NOT NULL, severity TEXT NOT NULL, user TEXT, job_id TEXT, gpus TEXT NOT NULL,
        silenced INTEGER NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE usage (
        hour INTEGER, job_id TEXT, job_name TEXT, user TEXT, kind TEXT, cause TEXT,
        held REAL NOT NULL, busy REAL NOT NULL, wasted REAL NOT NULL, wasted_job REAL NOT NULL,
        PRIMARY KEY (hour, job_id, job_name, user, kind, cause)
    ) WITHOUT ROWID;
    """,
)

Statement = tuple[str, Sequence[object]]


class Database:
    """Only opening raises. Later failures are logged, and show in `problem`."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.path, self._clock = folder / FILE_NAME, clock
        self.problem: str | None = None
        self.files_set_aside = 0
        self._connection: sqlite3.Connection | None = None
        self._retry_at = 0.0
        self._corruption_seen: sqlite3.Error | None = None
        self._lock = _claim(folder)
        try:
            refuse_newer(self.path)
            self._connect()
        except UserError:
            self.close()
            raise

    def write(self, statements: Callable[[], Iterable[Statement]]) -> bool:
        """All or nothing. `statements` is called once the file is open, which may have meant starting a new one."""
        if self._corruption_seen:
            self._fail(self._corruption_seen)
        if self._connection is None and self._clock() >= self._retry_at:
            with suppress(UserError):
                self._connect()
        if self._connection is None:
            return False
        try:
            with self._connection as connection:
                for sql, parameters in statements():
                    connection.execute(sql, parameters)
        except sqlite3.Error as error:
            self._fail(error)
            return False
        if self.problem:
            log.info("the store can be written again")
        self.problem = None
        return True

    def retry_now(self) -> None:
        if self._retry_at != float("inf"):
            self._retry_at = 0.0

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Safe from any thread, and never holds up a write."""
        try:
            return query(self.path, sql, parameters)
        except sqlite3.Error as error:
            if _is_corruption(error):
                self._corruption_seen = error
            log.debug("cannot read the store: %s", error)
            return []

    def close(self) -> None:
        self._disconnect()
        self._retry_at = float("inf")
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _connect(self, *, may_start_again: bool = True) -> None:
        try:
            self._lock = _claim(self.path.parent) if self._lock is None else self._lock
            if not self.path.exists():
                self.path.touch(0o600)  # it holds command lines
            self._connection = connection = sqlite3.connect(self.path, timeout=0.2, check_same_thread=False)
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            _check_version(self.path, version)
            if (report := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(report.split()))
            # A commit then survives a crash of the daemon, and never waits for the disk.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;"
                "PRAGMA journal_size_limit = 4194304;"
            )
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
        except (sqlite3.Error, OSError) as error:
            if self._fail(error) and may_start_again:
                self._connect(may_start_again=False)
        except UserError:
            self._disconnect()
            raise

    def _fail(self, error: Exception) -> bool:
        """Says whether the file was set aside, so that a new one can be started."""
        is_set_aside = _is_corruption(error) and self._set_aside(error)
        self._disconnect()
        if not is_set_aside and self.problem != str(error):
            log.error("cannot write the store %s: %s; going on from memory, and retrying", self.path, error)
        self.problem, self._corruption_seen = None if is_set_aside else str(error), None
        self._retry_at = 0.0 if is_set_aside else self._clock() + RETRY_AFTER_S
        return is_set_aside

    def _set_aside(self, error: Exception) -> bool:
        aside = f"{self.path}.corrupt-{time.time_ns()}"
        try:
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self.path}{suffix}").rename(aside + suffix)
        except OSError:
            return False
        log.error("the store is corrupt (%s); it is set aside as %s, and a new one is started", error, aside)
        self.files_set_aside += 1
        return True

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None


def query(path: Path, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=1)) as connection:
        return connection.execute(sql, parameters).fetchall()


def refuse_newer(path: Path) -> None:
    """Reads the header by hand, because SQLite would create files beside it."""
    try:
        with path.open("rb") as file:
            header = file.read(64)
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"the store {path} cannot be read: {error.strerror}") from None
    if header.startswith(b"SQLite format 3\0"):
        _check_version(path, int.from_bytes(header[60:], "big"))


def _check_version(path: Path, version: int) -> None:
    if version > len(MIGRATIONS):
        raise UserError(
            f"the store {path} is from a newer gpuwatch (schema {version}; this one knows {len(MIGRATIONS)}). "
            "Upgrade gpuwatch, or choose another --state-dir"
        )


def _claim(folder: Path) -> int | None:
    """Locks the folder for as long as the descriptor is open. `None` if the disk is too full to make it."""
    advice = "choose another with --state-dir"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return None
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"the state folder {folder} cannot be used: {reason}; {advice}") from None
    try:
        if not all(os.access(path, os.W_OK) for path in (folder, folder / FILE_NAME) if os.path.lexists(path)):
            raise UserError(f"the state folder {folder}, or the store in it, is not writable; {advice}")
        _lock(descriptor, folder)
    except UserError:
        os.close(descriptor)
        raise
    return descriptor


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(f"another gpuwatch is already using the state folder {folder}") from None
    except OSError as error:
        log.warning("the state folder %s cannot be locked against a second daemon: %s", folder, error.strerror)


def _is_corruption(error: Exception) -> bool:
    return type(error) is sqlite3.DatabaseError or "no such table" in str(error)
