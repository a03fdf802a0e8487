"""Runs one command inside one of the rig's boxes, as root or as another user."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import gpuwatch
from tests.rig import launch
from tests.support.cases import case_path
from tests.support.daemon import need_rig

# Python, the packages and the source may lie in root's home, so they are mounted where any user can read them.
AS_ANOTHER_USER = """
mkdir /srv/python /srv/packages /srv/source /srv/source/gpuwatch
mount --bind "$1" /srv/python && mount --bind "$2" /srv/packages && mount --bind "$3" /srv/source/gpuwatch || exit
export PYTHONPATH=/srv/source:/srv/packages LD_LIBRARY_PATH="$LD_LIBRARY_PATH:/srv/python/lib"
python="/srv/python/bin/$4" uid="$5"; shift 5; cd /
exec setpriv --reuid "$uid" --regid "$uid" --clear-groups "$python" -m gpuwatch "$@"
"""


def box_command(case, *command):
    need_rig()
    return [sys.executable, launch.HERE / "rig", "box", case_path(case), "--", *command]


def in_box(case, *command):
    return subprocess.run(box_command(case, *command), capture_output=True, text=True, timeout=120)


def gpuwatch_as(uid):
    places = sys.base_prefix, sysconfig.get_path("purelib"), Path(gpuwatch.__file__).parent
    return "sh", "-c", AS_ANOTHER_USER, "sh", *places, f"python{sysconfig.get_python_version()}", str(uid)
