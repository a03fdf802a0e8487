"""The package as users get it, outside the checkout."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import daemon
from tests.support.daemon import Daemon, need_program, wait_until

ROOT = Path(__file__).parents[1]
# Data flows one way: a package imports only from those before it.
LAYERS = [
    "config",
    "sampling",
    "jobs",
    "rules",
    "alerts",
    "pipeline",
    "replay",
    "web",
    "notify",
    "diagnosis",
    "daemon",
    "cli",
]


def call(*command, cwd=None):
    subprocess.run(command, check=True, capture_output=True, cwd=cwd)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_works_when_installed_from_a(way, tmp_path, monkeypatch):
    source, pip = tmp_path / "source", tmp_path / "venv/bin/pip"
    shutil.copytree(ROOT / "gpuwatch", source / "gpuwatch")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    if way == "wheel":
        call(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        call(pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    else:
        git = [need_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            call(*git, *arguments, cwd=source)
        call(pip, "install", "--no-compile", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(daemon, "GPUWATCH", str(pip.with_name("gpuwatch")))
    with Daemon(tmp_path / "demo") as demo:
        wait_until(lambda: {"stranded_gpus", "training_without_gpu"} <= {alert["kind"] for alert in demo.firing()})
        assert demo.http.get("/").status_code == 200


def test_no_package_imports_from_a_later_one():
    backwards = []
    for path in (ROOT / "gpuwatch").rglob("*.py"):
        own = path.relative_to(ROOT / "gpuwatch").parts[0].removesuffix(".py")
        later = {f"gpuwatch.{name}" for name in LAYERS[LAYERS.index(own) + 1 :]} if own in LAYERS else set()
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        backwards += [(path.name, module) for module in modules if ".".join(module.split(".")[:2]) in later]
    assert backwards == []
