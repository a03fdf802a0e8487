"""Whatever alerts, silences, failures, crashes and clock steps come, in whatever order."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from gpuwatch.kinds import SEVERITIES
from gpuwatch.notify.destination import Outcome
from tests.notify.office import DAY, DELIVERED, FAILED, HOUR, REFUSED, alert

NAMES = ("slack", "webhook", "alertmanager")
LIMITED = Outcome("failed", "HTTP 429", retry_after=30)


class Killed(BaseException):
    """The message arrived, and the daemon died before it could record that."""


class Chaos:
    def __init__(self, office, seed):
        self.random, self.office = Random(seed), office
        self.has_refusals = seed % 3 == 0
        self.count, self.silences, self.restarts = 0, [], []
        self.reached, self.superseded = defaultdict(set), set()  # the severities that each alert has had

    def play(self):
        moves = (self.fire, self.fire, self.change, self.resolve, self.silence, self.fail, self.restart, self.step_wall)
        for _ in range(60):
            self.random.choice(moves)()
            self.run(self.random.choice((0, 1, 1, 5, 20, 200)))
        for script in self.office.answers.values():
            script.clear()
        while self.office.firing:
            self.resolve()
        self.run(5 * HOUR)
        return self

    def run(self, seconds):
        end = self.office.time + seconds
        while self.office.time < end:
            try:
                self.office.run(end - self.office.time, max(5, seconds / 10))
            except Killed:
                self.restart()

    def fire(self):
        for _ in range(self.random.choice((1, 1, 4))):
            self.count += 1
            self.show(alert(self.count, self.random.choice(("train.py", "fit.py"))))

    def change(self):
        if self.office.firing:
            self.show(self.random.choice(list(self.office.firing.values())))

    def show(self, one):
        severity = self.random.choice(SEVERITIES)
        self.reached[one.id].add(severity)
        self.office.fire(replace(one, severity=severity))

    def resolve(self):
        if self.office.firing:
            alert_id = self.random.choice(list(self.office.firing))
            resolution = self.random.choice(("cleared", "job_ended", "superseded"))
            self.superseded |= {alert_id} if resolution == "superseded" else set()
            self.office.resolve(alert_id, resolution=resolution)

    def silence(self):
        if self.office.firing and self.random.random() < 0.5:
            one = self.random.choice(list(self.office.firing.values()))
            self.office.silence(365 * DAY, job=one.job.id)
            self.silences.append((one.id, len(self.office.attempts)))

    def fail(self):
        outcomes = [FAILED, LIMITED, Killed(), *[REFUSED] * self.has_refusals]
        self.office.answers[self.random.choice(NAMES)] += self.random.choices(outcomes, k=self.random.randint(1, 4))

    def restart(self):
        self.office.restart(reboot=self.random.random() < 0.3)
        self.restarts.append(self.office.time)

    def step_wall(self):
        self.office.wall_step = self.random.choice((-DAY, 0, DAY))

    def stories(self, name):
        """What was recorded as delivered about each alert, as (event, severity)."""
        stories = defaultdict(list)
        for notice in (notice for sent in self.office.messages(name) for notice in sent.notices):
            stories[notice.alert.id].append((notice.event, notice.alert.severity))
        return stories


@pytest.mark.parametrize("seed", range(30))
def test_delivery_holds_its_invariants(open_office, seed):
    chaos = Chaos(open_office(*NAMES), seed).play()
    for name in NAMES:
        check_nothing_is_lost(chaos, name)
        check_each_story_is_in_order_and_told_once(chaos, name)
        check_a_destination_gets_the_rest_it_is_due(chaos, name)
    for alert_id, attempts_before in chaos.silences:
        assert alert_id not in {n.alert.id for sent in chaos.office.attempts[attempts_before:] for n in sent.notices}
    collections = {row[0] for row in chaos.office.board.store.database.read("SELECT * FROM documents")}
    assert collections <= {"routes", "silences"}


def check_nothing_is_lost(chaos, name):
    refused = (sent for sent in chaos.office.attempts if sent.to == name and sent.outcome is REFUSED)
    excused = {notice.alert.id for sent in refused for notice in sent.notices} | {one for one, _ in chaos.silences}
    excused |= chaos.superseded if name == "slack" else set()
    stories = chaos.stories(name)
    for alert_id in chaos.reached.keys() - excused:
        is_wanted = name == "alertmanager" or chaos.reached[alert_id] != {"info"}
        assert [event for event, _ in stories[alert_id][-1:]] == ["resolved"] * is_wanted


def check_each_story_is_in_order_and_told_once(chaos, name):
    refused = (sent for sent in chaos.office.attempts if sent.to == name and sent.outcome is REFUSED)
    never_closed = {notice.alert.id for sent in refused for notice in sent.notices if notice.event == "resolved"}
    for alert_id, story in chaos.stories(name).items():
        is_open, announced_as = False, None
        for event, severity in story:
            assert is_open == (event != "firing") or (event == "firing" and alert_id in never_closed)
            announced_as = severity if event == "firing" else announced_as
            assert name == "slack" or severity == announced_as
            is_open = event != "resolved"
        assert name != "slack" or [event for event, _ in story].count("firing") == 1


def check_a_destination_gets_the_rest_it_is_due(chaos, name):
    for earlier, later in pairwise(sent for sent in chaos.office.attempts if sent.to == name):
        if not any(earlier.at <= restart <= later.at for restart in chaos.restarts):
            was_settled = earlier.outcome in (DELIVERED, REFUSED)
            least = float(name == "slack") if was_settled else max(1, earlier.outcome.retry_after)
            assert later.at - earlier.at >= least - 1e-6
