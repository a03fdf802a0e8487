"""`gpuwatch status`."""

import json
import os

import pytest

from gpuwatch.cli.status_view import draw_overview
from gpuwatch.diagnosis.overview import from_daemon
from gpuwatch.errors import UserError
from tests.diagnosis.looks import box_of, drawn, prose
from tests.support.board import StillDaemon
from tests.support.daemon import Daemon, free_port, quick_config, run, wait_until

TOKEN = "a-token-for-this-test"


def overview_of(daemon):
    def get(path):
        if (reply := daemon.http.get(path)).is_error:
            raise UserError(reply.text)
        return reply.json()

    return from_daemon("a socket", get)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    config = quick_config() + f'[access]\ntoken = "{TOKEN}"\nrequire_token = true\n'
    with Daemon(tmp_path_factory.mktemp("status") / "demo", config=config) as daemon:
        daemon.http.headers["Authorization"] = f"Bearer {TOKEN}"
        wait_until(lambda: len(daemon.firing()) == 3)
        yield daemon


def test_the_daemon_is_found_by_its_socket_and_a_demo_is_called_simulated(demo):
    result = run("status", "--state-dir", demo.state)
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (0, "")
    assert "SIMULATED" in result.stdout
    assert result.stdout.index("holds 4 GPUs") < result.stdout.index("GPU 7") < result.stdout.index("VERDICT")
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("in_url", [False, True])
def test_a_url_takes_its_token_and_never_shows_it(demo, in_url):
    url = f"http://x:{TOKEN}@127.0.0.1:{demo.port}/" if in_url else f"127.0.0.1:{demo.port}"
    result = run(
        "status", "--json", "--url", url, env=os.environ | ({} if in_url else {"GPUWATCH_ACCESS_TOKEN": TOKEN})
    )
    overview = json.loads(result.stdout)
    assert (overview["daemon"], overview["status"], len(overview["gpus"])) == (demo.url, "ok", 8)


def test_a_bad_url_is_explained(demo):
    for url, words in [
        (demo.url, "GPUWATCH_ACCESS_TOKEN"),
        (f"http://x:{TOKEN}@127.0.0.1:{demo.port}/elsewhere", "answered 404"),
        (f"127.0.0.1:{free_port()}", "no daemon answers"),
        ("ftp://", "must look like"),
    ]:
        result = run("status", "--url", url)
        assert (result.returncode, words in result.stderr, TOKEN in result.stderr) == (2, True, False), result.stderr


def test_output_survives_an_ascii_locale_and_a_closed_pipe(demo):
    in_ascii = run("status", "--state-dir", demo.state, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (in_ascii.stdout.isascii(), "########" in in_ascii.stdout) == (True, True)

    def close_the_reader():
        reader, writer = os.pipe()
        os.dup2(writer, 1)
        os.close(reader)

    unread = run("status", "--state-dir", demo.state, preexec_fn=close_the_reader)
    assert (unread.returncode, unread.stderr) == (0, "")


def test_starting_then_firing_then_stale(tmp_path, capsys):
    daemon = StillDaemon(tmp_path, box_of("tensorflow-holds-eight-computes-on-one"))
    assert "STARTING" in drawn(capsys, draw_overview, overview_of(daemon))
    daemon.run(130)
    text = drawn(capsys, draw_overview, overview_of(daemon), with_fixes=True)
    assert "\nexport CUDA_VISIBLE_DEVICES=0\n" in text
    assert "✗ user1000:" in text
    daemon.time += 600
    text = drawn(capsys, draw_overview, overview_of(daemon))
    assert ("STALE" in text, "█" in text) == (True, False)


def test_a_blind_daemon_is_not_called_calm(tmp_path, capsys):
    daemon = StillDaemon(tmp_path, box_of("driver-mismatch"))
    daemon.run(5)
    text = drawn(capsys, draw_overview, overview_of(daemon))
    assert ("BLIND" in text, "No alerts" in text) == (True, False)


def test_a_long_list_of_jobs_is_cut_and_says_so(tmp_path, capsys):
    daemon = StillDaemon(tmp_path, box_of("shared-node"))
    daemon.run(5)
    assert "more jobs without an alert" in prose(drawn(capsys, draw_overview, overview_of(daemon)))


@pytest.mark.parametrize("reply", [{}, [], {"host": 5}])
def test_some_other_server_is_named_as_such(reply):
    with pytest.raises(UserError, match="is not gpuwatch"):
        from_daemon("a URL", lambda path: reply)
