"""Who hears what, and when, in simulated time."""

from dataclasses import replace

import pytest

from tests.notify.office import DAY, FAILED, HOUR, MINUTE, alert

ALL = ("slack", "webhook", "alertmanager")
STORY = [("firing", "a1"), ("resolved", "a1")]


def test_an_alert_is_announced_once_and_then_resolved(open_office):
    office = open_office("slack", "webhook")
    office.fire(alert())
    office.run(HOUR)
    office.resolve("a1")
    office.run(MINUTE)
    assert office.events("slack") == office.events("webhook") == STORY


def test_no_destination_is_given_a_command_line(open_office):
    office = open_office(*ALL)
    office.fire(alert())
    office.run(5 * HOUR, 60)
    office.resolve("a1")
    office.run(MINUTE)
    assert {notice.alert.job.command for sent in office.attempts for notice in sent.notices} == {None}


def test_by_default_info_reaches_only_alertmanager(open_office):
    office = open_office(*ALL)
    office.fire(alert(severity="info"))
    office.run(30)
    office.resolve("a1")
    office.run(30)
    assert [office.events(name) for name in ALL] == [[], [], STORY]


def test_an_alert_is_announced_when_its_severity_rises_far_enough(open_office):
    office = open_office("slack")
    office.fire(alert(severity="info"))
    office.run(MINUTE)
    assert not office.attempts
    office.fire(alert())
    office.run(MINUTE)
    assert office.events("slack") == [("firing", "a1")]


def test_slack_hears_of_a_higher_severity_only_once_however_it_flaps(open_office):
    office = open_office("slack", slack={"min_severity": "info"})
    for severity in ("info", "warning") * 5:
        office.fire(alert(severity=severity))
        office.run(MINUTE)
    assert office.events("slack") == [("firing", "a1"), ("escalated", "a1")]


@pytest.mark.parametrize(("name", "after"), [("webhook", []), ("alertmanager", [("firing", "info")])])
def test_a_change_of_severity_resolves_the_old_labels(open_office, name, after):
    office = open_office(name)
    office.fire(alert())
    office.run(10)
    office.fire(alert(severity="info"))
    office.run(10)
    heard = [(notice.alert.state, notice.alert.severity) for sent in office.attempts for notice in sent.notices]
    assert heard == [("firing", "warning"), ("resolved", "warning"), *after]


def test_a_superseded_alert_closes_without_a_word_only_in_slack(open_office):
    office = open_office(*ALL)
    office.fire(alert())
    office.run(30)
    office.resolve("a1", resolution="superseded")
    office.run(30)
    assert [office.events(name) for name in ALL] == [STORY[:1], STORY, STORY]


def test_an_alert_that_vanishes_is_resolved(open_office):
    office = open_office("webhook")
    office.fire(alert())
    office.firing.clear()
    office.run(30)
    assert office.events("webhook") == STORY


def test_reminders_come_after_four_hours_and_then_daily_across_restarts(open_office):
    office = open_office("slack")
    office.fire(alert())
    for _ in range(20):
        office.run(3 * HOUR, 300)
        office.restart()
    assert [round(sent.at / HOUR) for sent in office.attempts] == [0, 4, 28, 52]


@pytest.mark.parametrize(("blocked", "notify"), [((), {}), ((1,), {"first_reminder": 0})])
def test_no_reminder_without_blocked_gpus_or_when_they_are_off(open_office, blocked, notify):
    office = open_office("slack", notify=notify)
    office.fire(alert(blocked_gpus=blocked))
    office.run(2 * DAY, 600)
    assert office.events("slack") == [("firing", "a1")]


def test_alertmanager_hears_everything_again_each_minute_in_one_request(open_office):
    office = open_office("alertmanager")
    for number in range(3):
        office.fire(alert(number, blocked_gpus=()))
        office.run(10)
    office.attempts.clear()
    office.run(5 * MINUTE)
    assert [len(sent.notices) for sent in office.attempts] == [3] * 5


@pytest.mark.parametrize("step", [-30 * DAY, 30 * DAY])
def test_a_step_of_the_wall_clock_neither_floods_nor_stalls(open_office, step):
    office = open_office("slack")
    office.fire(alert(1))
    office.run(MINUTE)
    office.answers["slack"] = [FAILED] * 3
    office.fire(alert(2, "other.py"))
    office.run(11)
    office.wall_step = step
    office.run(15)
    assert office.events("slack") == [("firing", "a1"), ("firing", "a2")]
    office.restart()
    office.run(3 * HOUR, 60)
    assert len(office.messages("slack")) == 2


def test_a_silenced_alert_is_announced_when_its_silence_ends(open_office):
    office = open_office(*ALL)
    office.silence(HOUR, job="j1")
    office.fire(alert())
    office.run(HOUR - 10, 60)
    assert not office.attempts
    office.run(30)
    assert [office.events(name) for name in ALL] == [STORY[:1]] * 3


def test_a_silence_withdraws_what_is_queued_even_before_the_next_look(open_office):
    office = open_office(*ALL)
    office.fire(alert())
    office.silence(HOUR, user="user1000")
    assert [courier.step() for courier in office.notifier.couriers.values()] == [None] * 3
    office.resolve("a1")
    office.run(2 * HOUR, 60)
    assert not office.attempts


def test_a_silence_stops_reminders_and_a_short_one_delays_nothing_after_it(open_office):
    office = open_office("slack")
    office.fire(alert())
    office.run(MINUTE)
    office.silence(MINUTE, job="j1")
    office.run(2 * MINUTE)
    office.silence(2 * DAY, job="j1")
    office.run(DAY, 600)
    assert office.events("slack") == [("firing", "a1")] * 2


def test_a_sweep_of_sixty_jobs_is_one_message_and_so_are_its_reminder_and_its_end(open_office):
    office = open_office("slack")
    for number in range(60):
        office.fire(alert(number, f"trial_{number}.py"))
        office.run(0.75)
    office.run(5 * HOUR, 60)
    office.resolve(*office.firing)
    office.run(MINUTE)
    assert [(sent.notices[0].event, len(sent.notices)) for sent in office.attempts] == [
        ("firing", 60),
        ("reminder", 60),
        ("resolved", 60),
    ]


def test_a_sweep_that_keeps_growing_is_announced_all_the_same(open_office):
    office = open_office("slack")
    for number in range(100):
        office.fire(alert(number))
        office.run(5)
    assert [round(sent.at) for sent in office.attempts] == [60]


def test_a_job_that_restarts_every_three_minutes_for_a_day_does_not_flood(open_office):
    office = open_office("slack")
    for life in range(480):
        office.fire(alert(life))
        office.run(MINUTE, 30)
        office.resolve(f"a{life}")
        office.run(2 * MINUTE, 60)
        if life % 100 == 50:
            office.restart()
    assert len(office.attempts) <= 20
    office.run(5 * HOUR, 600)
    assert sorted(office.events("slack")) == sorted((event, f"a{n}") for n in range(480) for event, _ in STORY)


def test_one_loop_holds_back_nothing_else(open_office):
    office = open_office("slack")
    fault = alert(5, kind="gpu_fault", job=None, severity="critical", gpu_uuids=("GPU-a",))
    office.fire(alert(1), fault)
    office.run(MINUTE)
    others = [alert(3, user="user1001"), alert(4, "other.py"), replace(fault, id="a6", gpu_uuids=("GPU-b",))]
    office.fire(alert(2), *others)
    office.run(MINUTE)
    assert {alert_id for _, alert_id in office.events("slack")} == {"a1", "a3", "a4", "a5", "a6"}
    assert office.metric("outbox_messages") == 1
    assert office.metric("outbox_oldest_age_seconds") == 0


def test_an_alert_that_ends_while_slack_is_down_is_told_in_one_message(open_office):
    office = open_office("slack")
    office.usual["slack"] = FAILED
    office.fire(alert())
    office.run(MINUTE)
    office.resolve("a1")
    office.usual.clear()
    office.run(5 * MINUTE)
    [sent] = office.messages("slack")
    assert "This is already over. The job has ended." in sent.text


def test_a_message_that_has_waited_has_the_latest_figures(open_office):
    office = open_office("slack")
    office.fire(alert())
    office.fire(alert(summary="newer figures"))
    office.run(MINUTE)
    assert "newer figures" in office.attempts[0].text
