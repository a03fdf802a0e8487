"""The made-up alert that `gpuwatch notify-test` sends."""

from gpuwatch.alerts.alert import Alert, GpuUse, JobRef, moment
from gpuwatch.notify.notice import Notice
from gpuwatch.rules.finding import Cause
from gpuwatch.text import GIB


def sample_notice(host: str, user: str, wall: float) -> Notice:
    alert = Alert(
        id="test",
        kind="stranded_gpus",
        state="firing",
        severity="warning",
        host=host,
        gpus=(1,),
        job=JobRef("notify-test", "sample.py", user, command=None, pids=()),
        summary="sample.py holds 2 GPUs but has computed only on GPU 0 for 2 min",
        cause=Cause(
            "work_not_spread",
            "Someone ran gpuwatch notify-test. This job and its figures are made up.",
            "# Nothing to fix. A real alert has commands here that can be pasted.",
        ),
        evidence={},
        silenced=False,
        started_at=moment(wall - 120),
        resolved_at=None,
        usage=(GpuUse(0, "GPU-sample-0", 0.96, 38 * GIB), GpuUse(1, "GPU-sample-1", 0.0, 38 * GIB)),
        simulated=True,
    )
    return Notice("test", alert)
