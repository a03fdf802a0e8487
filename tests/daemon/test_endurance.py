import logging

from tests.bench.month import SLACK, growth, live


def test_nothing_is_kept_of_jobs_that_have_ended(tmp_path, caplog):
    """A short form of tests/bench/month.py. Slack's flood limits take some hours to fill."""
    caplog.set_level(logging.ERROR)
    *_, earlier, _, later = live(tmp_path, 4, 6 * 3600, "1h")
    assert later["alerts"] > 200
    assert growth(earlier, later, {name: SLACK[name] for name in ("objects", "series", "live_state_kib")}) == {}
