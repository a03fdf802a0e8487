"""Retries, caps, restarts and reloads, in simulated time."""

import logging
from itertools import pairwise

import pytest

from gpuwatch.notify.destination import Outcome
from gpuwatch.notify.outbox import MAX_NOTICES
from tests.notify.office import DAY, FAILED, HOUR, MINUTE, NOWHERE, REFUSED, alert
from tests.support.board import StillDaemon
from tests.support.cases import CaseBox, case_path


def gaps(office):
    return [later.at - earlier.at for earlier, later in pairwise(office.attempts)]


def test_retries_start_at_a_second_and_double_up_to_a_minute(open_office, caplog):
    office = open_office("webhook")
    office.answers["webhook"] = [FAILED] * 8
    office.fire(alert())
    office.run(10 * MINUTE)
    for gap, least in zip(gaps(office), [1, 2, 4, 8, 16, 32, 60, 60], strict=True):
        assert least <= gap <= 1.26 * least
    assert (office.metric("notification_attempts_total"), office.metric("notification_failures_total")) == (9, 8)
    assert caplog.messages.count("cannot deliver to webhook: failed; retrying") == 1


def test_retry_after_is_honoured_whatever_else_arrives(open_office):
    office = open_office("webhook")
    office.answers["webhook"] = [Outcome("failed", "HTTP 429", retry_after=90)]
    office.fire(alert(1))
    office.run(10)
    office.fire(alert(2))
    office.reload("webhook")
    office.run(5 * MINUTE)
    assert gaps(office)[0] == pytest.approx(90, abs=0.01)


def test_slack_gets_at_most_a_message_a_second(open_office):
    office = open_office("slack")
    office.fire(*(alert(number, user=f"user{number}") for number in range(20)))
    office.run(MINUTE)
    assert gaps(office) == pytest.approx([1] * 19, abs=0.01)


def test_an_outage_shows_in_the_metrics_and_holds_up_no_other_destination(open_office):
    office = open_office("slack", "webhook")
    office.usual["webhook"] = FAILED
    office.fire(alert())
    office.run(10 * MINUTE)
    assert office.events("slack") == [("firing", "a1")]
    assert [office.metric("outbox_messages", destination=name) for name in ("slack", "webhook")] == [0, 1]
    assert [office.metric("outbox_oldest_age_seconds", destination=name) for name in ("slack", "webhook")] == [0, 600]


@pytest.mark.parametrize("ends_first", [False, True])
def test_a_refused_announcement_is_not_retried_or_resolved(open_office, ends_first):
    office = open_office("webhook")
    office.answers["webhook"] = [REFUSED]
    office.fire(alert())
    office.run(0 if ends_first else HOUR)
    office.resolve("a1")
    office.run(HOUR)
    assert len(office.attempts) == 1
    assert office.metric("outbox_dropped_total", reason="refused") == 1


def test_an_alert_whose_announcement_was_refused_is_announced_in_place_of_its_reminder(open_office):
    office = open_office("slack")
    office.answers["slack"] = [REFUSED]
    office.fire(alert(blocked_gpus=()))
    office.run(5 * HOUR, 60)
    assert [(round(sent.at / HOUR), sent.notices[0].event) for sent in office.messages("slack")] == [(4, "firing")]


def test_a_message_that_cannot_be_made_blocks_no_other(open_office):
    office = open_office("webhook")
    office.answers["webhook"] = [KeyError("a bug")]
    office.fire(alert(1), alert(2))
    office.run(10)
    assert office.events("webhook") == [("firing", "a2")]


def test_a_full_outbox_drops_its_oldest_and_says_so(open_office, caplog):
    office = open_office("webhook")
    office.fire(*map(alert, range(MAX_NOTICES + 5)))
    office.look()
    assert office.metric("outbox_messages") == MAX_NOTICES
    assert office.metric("outbox_dropped_total", reason="overflow") == 5
    assert caplog.messages == ["dropped 5 messages for webhook: over 1000 were waiting"]
    office.notifier.couriers["webhook"].step()
    assert office.events("webhook") == [("firing", "a5")]


def test_a_message_is_given_up_after_a_day(open_office):
    office = open_office("webhook")
    office.usual["webhook"] = FAILED
    office.fire(alert())
    office.resolve("a1")
    office.run(DAY + 2 * MINUTE, 600)
    assert (office.metric("outbox_messages"), office.metric("outbox_dropped_total", reason="expired")) == (0, 1)


def test_what_is_queued_survives_a_reboot_and_is_sent_at_once(open_office):
    office = open_office("slack", "webhook")
    office.run(30 * DAY, DAY)
    office.fire(alert())
    office.restart(reboot=True)
    office.run(15)
    assert office.events("slack") == office.events("webhook") == [("firing", "a1")]


def test_a_reload_adds_changes_and_removes_destinations(open_office):
    office = open_office("slack")
    office.fire(alert())
    office.run(MINUTE)
    office.reload("slack", "webhook", slack={"users": {"user1000": "U024BE7LH"}})
    office.run(MINUTE)
    assert (len(office.messages("slack")), len(office.messages("webhook"))) == (1, 1)
    office.reload("slack", slack={"webhook_url": f"{NOWHERE}/another-channel"})
    office.run(MINUTE)
    assert office.events("slack") == [("firing", "a1")] * 2
    assert list(office.notifier.couriers) == ["slack"]
    office.reload()
    assert office.board.store.database.read("SELECT * FROM documents") == []


def test_correcting_a_url_delivers_what_waited_once(open_office):
    office = open_office("webhook")
    office.usual["webhook"] = Outcome("failed", "HTTP 503", retry_after=HOUR)
    office.fire(alert(1), alert(2))
    office.resolve("a2")
    office.run(MINUTE)
    office.usual.clear()
    office.reload("webhook", webhook={"url": f"{NOWHERE}/right"})
    office.run(10)
    assert office.events("webhook") == [("firing", "a1"), ("firing", "a2"), ("resolved", "a2")]


def test_a_dry_run_logs_and_switching_it_off_announces_what_still_fires(open_office, caplog):
    caplog.set_level(logging.INFO, "gpuwatch")
    office = open_office("slack", "alertmanager", notify={"dry_run": True})
    office.fire(alert(1), alert(2, "other.py"))
    office.run(5 * MINUTE)
    assert [message.partition("\n")[0] for message in caplog.messages] == [
        "dry run; alertmanager would get:",
        *["dry run; slack would get:"] * 2,
    ]
    office.resolve("a2")
    office.reload("slack", "alertmanager")
    office.run(30)
    assert office.events("slack") == office.events("alertmanager") == [("firing", "a1")]


def writes_of(daemon, monkeypatch):
    """The collections that each commit touches."""
    database, writes = daemon.board.store.database, []

    def write(statements, write=database.write):
        writes.append({parameters[0] for sql, parameters in statements() if "documents" in sql})
        return write(statements)

    monkeypatch.setattr(database, "write", write)
    return writes


def test_a_message_commits_with_its_alert_and_later_looks_cost_no_commit(tmp_path, monkeypatch):
    case, counts = case_path("tensorflow-holds-eight-computes-on-one"), []
    for settings in ({}, {"webhook": {"url": NOWHERE}}):
        daemon = StillDaemon(tmp_path / str(len(counts)), CaseBox(case), **settings)
        writes = writes_of(daemon, monkeypatch)
        daemon.run(10 * MINUTE, 2)
        daemon.crash()
        counts.append(len(writes))
    assert [write for write in writes if "outbox/webhook" in write] == [{"pipeline", "outbox/webhook", "told/webhook"}]
    assert counts[0] == counts[1]
