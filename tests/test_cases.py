"""Every case, through the pipeline in simulated time, judged as the rig judges it."""

import re

import pytest

from gpuwatch.config.settings import Settings
from gpuwatch.pipeline import Pipeline
from tests.support.cases import CaseBox, case_paths
from tests.support.scenes import play

PATIENT_KINDS = ("starved_gpu", "idle_allocation", "stalled_job", "crowded_gpu")
AS_THE_RIG = Settings.model_validate({"rules": {kind: {"for": "120s"} for kind in PATIENT_KINDS}})
# A job that is still starting when its case begins goes on starting for ever, which is no longer healthy.
STARTING_FOR_EVER = {"startup-caching-images": 580, "slurm-training-starts-after-staging": 580}

every_case = pytest.mark.parametrize(
    "path", case_paths("headline", "waste", "healthy", "faults"), ids=lambda path: path.stem
)


def check(box, settings, seconds, interval):
    pipeline, fired = Pipeline(settings), {}
    for snapshot in box.snapshots(seconds, interval):
        firing = {alert.id: alert for alert in pipeline.step(snapshot).alerts if alert.state == "firing"}
        fired |= firing
    assert not pipeline.rule_errors

    def blames(alert, expect):
        culprits = set(box.pids.get(expect.get("process"), ()))
        return alert.kind == expect["kind"] and (not culprits or (alert.job and culprits & set(alert.job.pids)))

    expects = box.case.expect
    unexpected = [alert for alert in fired.values() if not any(blames(alert, expect) for expect in expects)]
    assert [alert.summary for alert in unexpected if alert.kind not in box.case.allow] == []
    for expect in expects:
        [alert] = [alert for alert in fired.values() if blames(alert, expect)]
        assert alert.id in firing
        assert alert.cause.code in expect.get("cause", [alert.cause.code])
        assert list(alert.gpus) == expect.get("gpus", list(alert.gpus))
        assert alert.severity == expect.get("severity", alert.severity)
        assert not [name for name in expect.get("spares", ()) if set(box.pids[name]) & set(alert.job.pids)]


@every_case
@pytest.mark.parametrize("interval", [1, 5])
def test_with_the_rigs_shortened_holds(path, interval):
    check(CaseBox(path), AS_THE_RIG, 175, interval)


@every_case
def test_on_default_settings(path):
    check(CaseBox(path), Settings(), STARTING_FOR_EVER.get(path.stem, 35 * 60), 10)


@every_case
def test_a_shell_fix_has_nothing_in_its_comments_that_zsh_would_act_on(path):
    for alert in play(CaseBox(path), minutes=0.5).steps[-1].alerts:
        lines = alert.cause.fix.splitlines()
        if any(
            re.match(r"(?:export|python|py-spy|kill|sudo|conda|rsync|scancel|cat|nvidia-smi) ", line) for line in lines
        ):
            assert [line for line in lines if line.startswith("# ") and set(line) & set("'\"`;&|<>()$")] == []
