"""The panels and names that both dashboards have."""

from grafana.source.panels import GPU_HOURS, Figure, Json, Label, stat, table
from grafana.source.queries import Hosts, labelled

FLEET_UID, NODE_UID = "gpuwatch-fleet", "gpuwatch-node"
STATE_COLORS = {"busy": "green", "held": "orange", "free": "blue", "lost": "red", "unknown": "#8e8e9a"}
SEVERITY_COLORS = {"info": "blue", "warning": "orange", "critical": "red"}

_TO_NODE = f"/d/{NODE_UID}?var-host=${{__value.raw:percentencode}}&${{datasource:queryparam}}&${{__url_time_range}}"
HOST = Label("Host", "instance", link=_TO_NODE)


def headline(hosts: Hosts) -> list[Json]:
    return [
        stat("Busy GPUs", "How many GPUs are computing?", hosts.gpus("busy"), color=STATE_COLORS["busy"]),
        stat(
            "Held but idle",
            "How many GPUs does somebody hold, or have allotted, without computing? "
            "A job that is starting or saving a checkpoint counts here too, so this is not all waste.",
            hosts.gpus("held"),
            color=STATE_COLORS["held"],
        ),
        stat(
            "Free GPUs",
            "How many GPUs could a new job have? Under MIG, each slice counts as one.",
            hosts.gpus("free"),
            color=STATE_COLORS["free"],
        ),
        stat(
            "Alerts firing",
            "How many alerts are firing, silenced ones included?",
            hosts.or_zero(hosts.alerts()),
            color="orange",
        ),
        stat(
            "Wasted in this range",
            "How many GPU-hours did jobs block while an alert held, counted from when its condition began? "
            "A GPU is blocked when it is allotted, or a tenth of its memory is held.",
            hosts.or_zero(hosts.wasted_hours("gpu")),
            unit=GPU_HOURS,
            color="orange",
        ),
    ]


def firing_alerts(hosts: Hosts, *, with_host: bool) -> Json:
    about = "instance, severity, kind, cause, user, job_id"
    with_gpus = hosts.series("alert_firing", 'gpu!=""')
    gpus = f"count by ({about}) ({with_gpus}) or 0 * count by ({about}) ({hosts.series('alert_firing')})"
    silenced = labelled(f"({gpus}) and on ({about}) {hosts.series('alert_silenced')} == 1", "silenced", "yes")
    rows = hosts.with_job_name(f"{silenced} or ignoring (silenced) ({gpus})")
    return table(
        "Firing alerts",
        "Whose job is wasting GPUs now, and why? For the explanation and the fix, open gpuwatch's page on that host.",
        [
            *([HOST] if with_host else []),
            Label("Severity", "severity", colors=SEVERITY_COLORS),
            Label("Kind", "kind"),
            Label("Cause", "cause"),
            Label("Owner", "user"),
            Label("Job", "name"),
            Label("Job id", "job_id"),
            Label("Silenced", "silenced"),
        ],
        [Figure("GPUs", hosts.or_nothing(rows if with_host else f"sum without (instance) {rows}", "kind"))],
        sort_by="GPUs",
    )
