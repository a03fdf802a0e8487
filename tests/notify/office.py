"""The notifier without threads, a network or a real clock: alerts go in, and what would be sent is kept."""

from dataclasses import dataclass, replace

from gpuwatch.alerts.alert import Alert, JobRef, moment
from gpuwatch.alerts.silences import Silence
from gpuwatch.alerts.store.database import Database
from gpuwatch.alerts.store.store import Store
from gpuwatch.config.settings import Settings
from gpuwatch.notify.destination import Outcome
from gpuwatch.notify.notifier import Notifier
from gpuwatch.rules.finding import Cause
from gpuwatch.web.board import Board
from tests.support.cases import WALL_AT_START

NOWHERE = "http://127.0.0.1:9/never-called"
DELIVERED, FAILED, REFUSED = (Outcome(result, result) for result in ("delivered", "failed", "refused"))
MINUTE, HOUR, DAY = 60, 3600, 86400


def alert(number=1, name="train.py", user="user1000", **changes):
    job = JobRef(f"j{number}", name, user, f"python {name} --private-argument", (4000 + number,), 1000)
    cause = Cause("work_not_spread", "It uses one GPU.", "export CUDA_VISIBLE_DEVICES=0")
    summary = f"{name} holds 2 GPUs but has computed only on GPU 0 for 2 min"
    facts = (f"a{number}", "stranded_gpus", "firing", "warning", "gpu-7", (1,), job, summary, cause, {}, False)
    return replace(Alert(*facts, moment(WALL_AT_START), None, blocked_gpus=(1,), held_for_seconds=120), **changes)


def ended(alert, resolution="job_ended"):
    return replace(alert, state="resolved", resolution=resolution, resolved_at=alert.started_at)


@dataclass
class Sent:
    to: str
    notices: list
    text: str
    outcome: Outcome
    at: float


class Office:
    """`answers[name]` scripts a destination's outcomes, and `usual[name]` is what follows."""

    def __init__(self, folder, *names, **settings):
        self.folder, self.time, self.wall_step, self.booted_at = folder, 0.0, 0.0, 0.0
        self.firing, self.attempts = {}, []
        self.answers, self.usual = {name: [] for name in names}, {}
        self.settings = self._settings(names, settings)
        self.start()

    def start(self):
        store = Store(Database(self.folder, lambda: self.time))
        self.board = Board(self.settings, store, lambda: self.time - self.booted_at, self.wall)
        self.notifier = Notifier(self.board)
        self._intercept()

    def restart(self, *, reboot=False):
        self.close()
        self.booted_at = self.time if reboot else self.booted_at
        self.start()

    def close(self):
        """Loses whatever has not been committed, as SIGKILL does."""
        self.board.store.database.close()

    def reload(self, *names, **settings):
        self.settings = self.board.settings = self._settings(names, settings)
        self.notifier.configure(self.settings)
        self._intercept()

    def wall(self):
        return WALL_AT_START + self.time + self.wall_step

    def fire(self, *alerts):
        self.firing |= {alert.id: alert for alert in alerts}
        self.look()

    def resolve(self, *ids, resolution="job_ended"):
        self.look([ended(self.firing.pop(alert_id), resolution) for alert_id in ids])

    def silence(self, seconds, **matchers):
        self.board.silences.add(Silence(moment(self.wall()), moment(self.wall() + seconds), "why", "root", **matchers))

    def look(self, resolved=()):
        resolved = self.board.silences.apply(resolved, self.wall())
        if news := self.notifier.news(self.firing.values(), resolved, self.wall()):
            with self.board.store.transaction():
                self.notifier.enqueue(news)

    def run(self, seconds, interval=5):
        """Looks at each interval, and lets each courier work whenever it asks to."""
        end = self.time + seconds
        while self.time < end:
            next_look = min(end, self.time + interval)
            while self.time < next_look:
                waits = [wait for one in self.notifier.couriers.values() if (wait := one.step()) is not None]
                self.time = min([next_look, *(self.time + max(wait, 0.001) for wait in waits)])
            self.look()

    def messages(self, to):
        return [sent for sent in self.attempts if sent.to == to and sent.outcome is DELIVERED]

    def events(self, to):
        return [(notice.event, notice.alert.id) for sent in self.messages(to) for notice in sent.notices]

    def metric(self, name, **labels):
        samples = (s for collect in self.board.health_metrics for family in collect() for s in family.samples)
        [value] = [s.value for s in samples if s.name == f"gpuwatch_{name}" and labels.items() <= s.labels.items()]
        return value

    def _settings(self, names, settings):
        urls = {name: {"webhook_url" if name == "slack" else "url": NOWHERE} | settings.get(name, {}) for name in names}
        return Settings.model_validate(settings | urls)

    def _intercept(self):
        if not self.settings.notify.dry_run:
            for courier in self.notifier.couriers.values():
                courier.destination.send = lambda *call, one=courier.destination: self._send(one, *call)

    def _send(self, destination, notices, wall):
        name, script = destination.name, self.answers.get(destination.name)
        outcome = script.pop(0) if script else self.usual.get(name, DELIVERED)
        self.attempts.append(Sent(name, list(notices), destination.preview(notices, wall), outcome, self.time))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
