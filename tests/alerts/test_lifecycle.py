from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from gpuwatch.alerts import lifecycle
from gpuwatch.config.settings import Rules, Settings
from gpuwatch.pipeline import Pipeline
from gpuwatch.rules.finding import Cause, Finding, Specificity, Unknown
from tests.support.scenes import on, play, process, scene

STRANDED = process("python train.py", gpus=[on(0, 95), on(1)])
SPECIFICITY = {"stalled_job": Specificity.STALLED, "stranded_gpus": Specificity.STRANDED}
HOLD = 40
RULES = Rules.model_validate({kind: {"for": HOLD} for kind in SPECIFICITY})
EPISODES = TypeAdapter(dict[str, lifecycle.Episode])


def test_an_alert_keeps_one_id_from_pending_to_resolved_within_30_s_of_its_jobs_end():
    outcome = play(scene(STRANDED | {"ends_s": 151}), minutes=4)
    seen = [(alert.id, alert.state, alert.started_at) for step in outcome.steps for alert in step.alerts]
    [(seconds, resolved)] = outcome.resolved
    assert list(dict.fromkeys(seen)) == [(resolved.id, state, resolved.started_at) for state in ("pending", "firing")]
    assert (resolved.resolution, seconds - 151 <= 30) == ("job_ended", True)
    assert (resolved.fired_at - resolved.started_at).total_seconds() == 120


def test_steps_of_the_wall_clock_move_no_timer():
    pipeline, fired = Pipeline(Settings()), []
    for look, snapshot in enumerate(scene(STRANDED).snapshots(200)):
        step = pipeline.step(replace(snapshot, wall=snapshot.wall + (-1) ** look * 86400))
        fired += [look * 5 for _ in step.changes.fired]
    assert fired == [120]


def test_a_gap_in_the_samples_counts_for_nothing():
    box, pipeline = scene(STRANDED), Pipeline(Settings())
    steps = [pipeline.step(box.snapshot(time, 5)) for time in (0, 10, 20, 3620, 3630)]
    assert [(alert.state, alert.held_for_seconds) for alert in steps[-1].alerts] == [("pending", 30)]


def test_a_reboot_resolves_everything():
    box, pipeline = scene(STRANDED), Pipeline(Settings())
    for snapshot in box.snapshots(130):
        pipeline.step(snapshot)
    step = pipeline.step(replace(snapshot, host=replace(snapshot.host, boot_id="next")))
    assert ([alert.resolution for alert in step.changes.resolved], step.alerts) == (["job_ended"], [])


def test_switching_a_rule_off_closes_its_alerts():
    box, pipeline = scene(STRANDED), Pipeline(Settings())
    for snapshot in box.snapshots(130):
        pipeline.step(snapshot)
    pipeline.configure(Settings.model_validate({"rules": {"stranded_gpus": {"enabled": False}}}))
    assert [alert.resolution for alert in pipeline.step(box.snapshot(135, 5)).changes.resolved] == ["ignored"]


readings = st.sampled_from(["found", "found", "found", "clear", "unknown"])
spells = st.tuples(readings, readings, st.sampled_from([0, 5, 10]), st.booleans(), st.integers(1, 8))


@given(st.lists(spells, max_size=25))
def test_invariants_under_random_findings_unknowns_gaps_and_restarts(script):
    first = Pipeline(Settings()).step(scene(STRANDED).snapshot(0, 5)).box
    [job] = first.jobs.values()
    episodes, firing, ended = {}, {}, set()
    found_for, clear_for = dict.fromkeys(SPECIFICITY, 0), dict.fromkeys(SPECIFICITY, 0)
    looks = [spell[:4] for spell in script for _ in range(spell[4])]
    for number, (*said, span, restarts) in enumerate(looks):
        if restarts:
            episodes = EPISODES.validate_json(EPISODES.dump_json(episodes))
        reading = dict(zip(SPECIFICITY, said, strict=True))
        verdicts = [Unknown(kind, job.id) for kind in reading if reading[kind] == "unknown"] + [
            Finding(kind, "warning", "", Cause("", "", ""), job, specificity=SPECIFICITY[kind])
            for kind in reading
            if reading[kind] == "found"
        ]
        for kind in reading:
            found_for[kind] += span * (reading[kind] == "found")
            clear_for[kind] = 0 if reading[kind] == "found" else clear_for[kind] + span * (reading[kind] == "clear")
        box = replace(first, span=span, snapshot=replace(first.snapshot, wall=first.snapshot.wall + number))
        changes = lifecycle.advance(episodes, verdicts, box, RULES)
        for alert in changes.fired:
            assert alert.id not in {*firing, *ended}, "an alert fires once"
            assert reading[alert.kind] == "found" and found_for[alert.kind] >= HOLD, "and only on enough evidence"
            firing[alert.id] = alert
        for alert in changes.resolved:
            assert firing.pop(alert.id).started_at == alert.started_at, "only what fired resolves"
            assert changes.fired if alert.resolution == "superseded" else clear_for[alert.kind] >= lifecycle.CLEAR_FOR_S
            ended.add(alert.id)
        for kind in reading:
            is_firing = any(alert.kind == kind for alert in firing.values())
            assert not (is_firing and clear_for[kind] >= lifecycle.CLEAR_FOR_S), "what has cleared does resolve"
            found_for[kind] *= is_firing or reading[kind] != "clear"
        assert {alert.id for alert in lifecycle.shown_alerts(episodes.values()) if alert.state == "firing"} == set(
            firing
        )
        assert len(firing) <= 1, "one job, one diagnosis"
        is_due = reading["stalled_job"] == "found" and found_for["stalled_job"] >= HOLD + 10
        assert not is_due or [alert.kind for alert in firing.values()] == ["stalled_job"], "what holds does fire"
