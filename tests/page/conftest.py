"""A headless Chromium, and a still daemon that it can reach on a real port."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.serving import served, under_prefix
from tests.support.board import StillDaemon
from tests.support.daemon import need_program

PLAIN_HOST = "gpu-box.test"  # not localhost, so the browser withholds what it does over plain HTTP
FLAGS = ["--disable-gpu", "--no-proxy-server", f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"]
WRONG_TIME = "2001-01-01T00:00:00Z"  # decades from the daemon's


@pytest.fixture(scope="module")
def browser():
    path = need_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Visit:
    """A tab on a daemon. The tab's clock is wrong and stands still, so it refreshes only when told to."""

    def __init__(self, daemon, page, port):
        self.daemon, self.page, self.port = daemon, page, port
        self.url, self.plain_url = f"http://127.0.0.1:{port}/", f"http://{PLAIN_HOST}:{port}/"
        self.requests, self.errors = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", lambda message: "Content Security" in message.text and self.errors.append(message.text))
        page.clock.install(time=0)
        page.clock.pause_at(WRONG_TIME)

    def open(self, url=None):
        self.page.goto(url or self.url)
        self.page.wait_for_selector(".freshness")
        return self.page

    def wait(self, seconds=5):
        """Moves the tab's clock on, which starts one refresh."""
        self.page.clock.fast_forward(seconds * 1000)


@pytest.fixture
def visit(browser, tmp_path):
    """`visit(box, seconds)` watches the box for that long and serves it. `tab` holds Playwright's options."""
    visits = []
    with ExitStack() as cleanup:

        def start(box, seconds, *, prefix="", tab=None, access=None, **settings):
            daemon = StillDaemon(tmp_path, box, access={"allowed_hosts": [PLAIN_HOST], **(access or {})}, **settings)
            daemon.run(seconds)
            port = cleanup.enter_context(served(under_prefix(prefix, daemon.app)))
            context = cleanup.enter_context(browser.new_context(**(tab or {})))
            visits.append(Visit(daemon, context.new_page(), port))
            return visits[-1]

        yield start
    assert [error for one in visits for error in one.errors] == []
    assert [url for one in visits for url in one.requests if f":{one.port}/" not in url] == []
