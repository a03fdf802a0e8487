"""Takes the README's picture: `python -m tests.page.screenshot docs/page.png`. Needs chromium and pngquant."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.page.boxes import Demo
from tests.page.serving import served
from tests.support.board import StillDaemon

WIDTH, GPUS_SHOWN = 1140, 3


def take(target):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        daemon = StillDaemon(Path(folder), Demo())
        daemon.run(1795)  # fills the sparklines, and leaves the idle notebook pending
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400}, device_scale_factor=2)
        with served(daemon.app) as port:
            page.goto(f"http://127.0.0.1:{port}/")
            bottom = page.locator(".gpu").nth(GPUS_SHOWN).bounding_box()["y"] + 1
            picture = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom})
    target.write_bytes(subprocess.check_output(["pngquant", "--nofs", "--speed=1", "128"], input=picture))


if __name__ == "__main__":
    take(Path(sys.argv[1]))
