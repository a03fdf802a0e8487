"""Reads files that a job controls. gpuwatch may be able to read the whole host, so the job must not steer it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

MAX_BYTES = 64 * 1024
MAX_ENTRIES = 5000


class Files(Protocol):
    def read(self, path: str) -> str:
        """A regular file's first bytes, or nothing."""

    def names(self, path: str) -> list[str] | None:
        """A folder's entries, or `None` if it can't be read."""


class FilesUnder:
    """The files under a root such as /proc/PID/root. No symbolic link below the root is followed."""

    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        try:
            with self._folder(folder) as parent:
                # Merely opening a device can have effects, so look first; then check what was really opened.
                if not stat.S_ISREG(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
                    return ""
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
            try:
                is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
                return os.read(descriptor, MAX_BYTES).decode(errors="replace") if is_regular else ""
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return ""

    def names(self, path: str) -> list[str] | None:
        try:
            with self._folder(path) as folder:
                descriptor = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
            try:
                with os.scandir(descriptor) as entries:
                    return [entry.name for entry in islice(entries, MAX_ENTRIES)]
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return None

    @contextmanager
    def _folder(self, path: str) -> Iterator[int]:
        descriptor = os.open(self._root, os.O_PATH | os.O_DIRECTORY)
        try:
            for part in filter(None, path.split("/")):
                if part == "..":
                    raise ValueError(path)
                inner = os.open(part, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        finally:
            os.close(descriptor)
