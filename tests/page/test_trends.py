"""The history behind the sparklines, and the routes that the page needs. No browser."""

import pytest

from gpuwatch.sampling.snapshot import Gpu
from gpuwatch.web.trends import STEP_S, STEPS, Trends
from tests.page.boxes import Demo
from tests.support.board import StillDaemon


def recorded(readings):
    trends = Trends()
    for at, utilization in readings:
        trends.record(at, [Gpu("GPU-a", 0, "card", utilization=utilization)])
    return trends


def test_a_step_is_the_mean_of_its_known_readings():
    means = recorded([(0, 0.2), (5, None), (10, 0.4), (15, 0.0)]).means(15)
    assert means == {"GPU-a": [None] * (STEPS - 2) + [0.3, 0.0]}


def test_an_unknown_reading_and_a_missed_look_are_gaps():
    assert recorded([(0, 1.0), (15, None), (45, 1.0)]).means(45)["GPU-a"][-4:] == [1.0, None, None, 1.0]
    assert recorded([(0, None)]).means(0) == {}


def test_the_longest_interval_leaves_no_gap_even_between_looks():
    trends = recorded((at, 0.5) for at in range(3, 4000, 10))
    assert all(trends.means(now) == {"GPU-a": [0.5] * STEPS} for now in range(3993, 4003))
    assert recorded([(14, 0.5)]).means(23)["GPU-a"][-1] == 0.5


def test_readings_slide_out_once_sampling_stops():
    trends = recorded([(0, 1.0)])
    assert trends.means(3 * STEP_S)["GPU-a"][-4:] == [1.0, None, None, None]
    assert trends.means(STEPS * STEP_S) == {}


def test_gpus_that_are_gone_are_forgotten():
    trends = Trends()
    for step in range(3 * STEPS):
        trends.record(step * STEP_S, [Gpu(f"GPU-{step}", 0, "card", utilization=1.0)])
    assert len(trends.means(step * STEP_S)) == len(trends._steps) == STEPS


def test_the_route_follows_the_looks(tmp_path):
    daemon = StillDaemon(tmp_path, Demo())
    assert daemon.json("/api/v1/trends") == {
        "now": "2027-01-15T08:00:00Z",
        "age_seconds": None,
        "step_seconds": 15,
        "gpus": [],
    }
    daemon.run(60)
    daemon.time += 4
    trends = daemon.json("/api/v1/trends")
    assert trends["age_seconds"] == 4
    assert [gpu["uuid"] for gpu in trends["gpus"]] == [gpu["uuid"] for gpu in daemon.json("/api/v1/gpus")["gpus"]]
    assert min(trends["gpus"][0]["utilization"][-5:]) > 0.8
    assert trends["gpus"][1]["utilization"][-6:] == [None, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("path", ["/", "/page/main.js", "/page/base.css", "/page/icon.svg"])
def test_files_carry_the_policy_and_are_revalidated(tmp_path, path):
    http = StillDaemon(tmp_path, Demo()).http
    headers = http.get(path).raise_for_status().headers
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["content-security-policy"]
    assert http.get(path, headers={"If-None-Match": headers["etag"]}).status_code == 304
    assert http.get(path, headers={"If-None-Match": '"older"'}).status_code == 200


@pytest.mark.parametrize("name", ["missing.js", "..%2Fapp.py", "%2E%2E", "main.js%00"])
def test_only_the_pages_own_files_are_served(tmp_path, name):
    assert StillDaemon(tmp_path, Demo()).http.get(f"/page/{name}").status_code == 404
