import os
import shutil
from pathlib import Path

import pytest

from tests.deploy.container import build_root, fetch_wheels
from tests.support.daemon import need_program, need_rig


@pytest.fixture(scope="session")
def debian_root(tmp_path_factory):
    """Building it takes minutes. To keep it between runs, name a folder in SYSTEMD_TEST_ROOT."""
    need_rig()
    for program in ("debootstrap", "systemd-nspawn", "nsenter", "git"):
        need_program(program)
    folder = tmp_path_factory.mktemp("debian")
    root = Path(os.environ.get("SYSTEMD_TEST_ROOT") or folder / "root").absolute()
    try:
        if not (root / "usr/bin/python3").exists():
            build_root(root)
        fetch_wheels(root)
        yield root
    finally:
        shutil.rmtree(folder)
