from dataclasses import replace

import pytest

from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from gpuwatch.rules import runner
from tests.support.scenes import MINUTE, on, play, process, scene

STRANDED = process("python train.py", gpus=[on(0, 95), on(1)])


def after(seconds, value, before=0):
    return [[seconds, before], [10**6, value]]


def test_many_signs_make_one_alert_that_counts_them():
    box = scene(gpus=[{}, {"xid": after(20, 48), "ecc_uncorrected": after(20, 2), "throttle_reasons": 0x40}])
    alert = play(box).steps[-1].alerts[0]
    assert len(play(box).fired) == 1
    assert alert.summary == "GPU 1 raised Xid 48, and has had 2 new uncorrected ECC errors, and is slowed down"
    assert (alert.cause.code, alert.evidence["xid_count"], alert.job) == ("xid", 1, None)


@pytest.mark.parametrize(
    "gpu",
    [
        {"xid": after(20, 13)},
        {"xid": after(20, 43)},
        {"ecc_uncorrected": 7},
        {"throttle_reasons": [[20, 0x20], [40, 0]]},
    ],
)
def test_what_is_no_fault(gpu):
    assert not play(scene(gpus=[gpu]), minutes=10).fired


def test_an_xid_clears_after_the_configured_time():
    outcome = play(scene(gpus=[{"xid": after(20, 79)}]), minutes=10, rules={"gpu_fault": {"clear_after": "5m"}})
    assert [seconds for seconds, _ in outcome.resolved] == [20 + 5 * MINUTE + 30]


def test_ecc_errors_clear_when_a_reset_zeroes_the_counter():
    outcome = play(scene(gpus=[{"ecc_uncorrected": [[20, 0], [180, 1], [9999, 0]]}]), minutes=5)
    assert (outcome.alert.cause.code, [seconds for seconds, _ in outcome.resolved]) == ("ecc", [220])


def test_a_failed_row_remapping_is_a_fault():
    pipeline = Pipeline(Settings())
    for snapshot in scene(gpus=1).snapshots(70):
        [gpu] = snapshot.gpus
        step = pipeline.step(replace(snapshot, gpus=(replace(gpu, health=replace(gpu.health, row_remap_failed=True)),)))
    assert [(alert.state, alert.cause.code) for alert in step.alerts] == [("firing", "ecc")]


def test_one_lost_gpu_hides_no_waste_on_the_others():
    kinds = {kind for kind, _ in play(scene(STRANDED, gpus=[{}, {}, {"fault": "lost"}])).diagnoses}
    assert kinds == {"gpu_fault", "stranded_gpus"}


def test_while_blind_no_waste_alert_resolves_even_if_its_job_ends():
    outcome = play(
        scene(STRANDED | {"ends_s": 200}, driver_fault=[[150, "ok"], [450, "hang"], [9999, "ok"]]), minutes=12
    )
    assert outcome.diagnoses == [("stranded_gpus", "work_not_spread"), ("monitor_blind", "driver_hung")]
    assert [(seconds, alert.kind) for seconds, alert in outcome.resolved] == [
        (610, "stranded_gpus"),
        (620, "monitor_blind"),
    ]


def test_while_blind_no_waste_alert_fires_and_its_clock_stands_still():
    outcome = play(scene(STRANDED, driver_fault=[[60, "ok"], [300, "not_loaded"], [9999, "ok"]]), minutes=10)
    assert [(seconds, alert.kind) for seconds, alert in outcome.fired] == [
        (120, "monitor_blind"),
        (420, "stranded_gpus"),
    ]


def test_a_rule_that_fails_is_counted_and_stops_no_other(monkeypatch):
    monkeypatch.setitem(runner.JOB_RULES, "stalled_job", lambda *_: 1 / 0)
    pipeline = Pipeline(Settings())
    steps = [pipeline.step(snapshot) for snapshot in scene(STRANDED).snapshots(130)]
    assert [alert.state for alert in steps[-1].alerts] == ["firing"]
    assert pipeline.rule_errors == {"stalled_job": len(steps)}
