"""One host: what each GPU did, which jobs were on it, and how the hardware is."""

from grafana.source.dashboard import annotation, dashboard, host_variable, link_to
from grafana.source.panels import BYTES, RATIO, SECONDS, Figure, Json, Label, graph, stat, table, timeline
from grafana.source.queries import Hosts
from grafana.source.shared import FLEET_UID, NODE_UID, STATE_COLORS, firing_alerts, headline

HOST = Hosts('instance="$host"')
GPU_LEGEND = "GPU {{gpu}}"


def _slices_apart(query: str) -> str:
    """MIG slices share their card's index, so each goes by the start of its UUID."""
    return f'label_replace({query}, "gpu", "$1", "uuid", "(MIG-.{{8}}).*")'


def _reading(title: str, description: str, query: str, unit: str, top: float | None = None) -> Json:
    return graph(title, description, _slices_apart(query), legend=GPU_LEGEND, unit=unit, top=top)


def _by_job(title: str, description: str, series: str, unit: str) -> Json:
    query = HOST.or_nothing(HOST.with_job_name(f"sum by (instance, job_id, user) ({series})"), "name")
    return graph(title, description, query, legend="{{name}} {{user}} {{job_id}}", unit=unit)


def _smoothed(series: str) -> str:
    """Zoomed out, a bursty GPU shows its mean rather than whichever sample a step lands on."""
    return f"avg_over_time({series}[$__rate_interval])"


def _for_each_holding(series: str, *, other: str) -> str:
    """A job may have only the `other` reading, as under MIG, and then the table is not empty."""
    rows = f"max by (gpu, user, name, job_id) ({_slices_apart(HOST.with_job_name(series))})"
    return HOST.or_nothing(rows, "name", unless=other)


def _for_each_card(query: str) -> str:
    cards = HOST.series("gpu_info", 'slice_of=""')
    return f"max by (gpu, name, uuid) ({cards} * on (uuid) group_left () sum by (uuid) ({query}))"


LAST_LOOK = stat(
    "Last look",
    "How old are these readings? Expect up to a scrape interval and a few seconds.",
    f"time() - max({HOST.series('last_sample_timestamp_seconds')})",
    unit=SECONDS,
    color="red",
    notable=120,
)

_STATE_CODES = " or ".join(
    "{} * ({} == 1)".format(code, HOST.series("gpu_state", f'state="{state}"'))
    for code, state in enumerate(STATE_COLORS, 1)
)
STATES = timeline(
    "State of each GPU",
    "When was each GPU busy, held but idle, or free? A gap is a time when gpuwatch didn't report.",
    _slices_apart(f"max by (gpu, uuid) ({_STATE_CODES})"),
    legend=GPU_LEGEND,
    states=STATE_COLORS,
)

_JOB_UTILIZATION, _JOB_MEMORY = HOST.series("job_gpu_utilization_ratio"), HOST.series("job_gpu_memory_bytes")
JOBS = table(
    "Jobs on each GPU",
    "Who is on which GPU now, and are they computing there? A job is also listed on GPUs that it was only allotted.",
    [Label("GPU", "gpu"), Label("Owner", "user"), Label("Job", "name"), Label("Job id", "job_id")],
    [
        Figure("Utilization", _for_each_holding(_JOB_UTILIZATION, other=_JOB_MEMORY), RATIO),
        Figure("Memory", _for_each_holding(_JOB_MEMORY, other=_JOB_UTILIZATION), BYTES),
    ],
    sort_by="GPU",
)

UTILIZATION = _reading(
    "Utilization",
    "For what share of the time did each GPU run a kernel? A saw-tooth suggests that it waits for input.",
    _smoothed(HOST.series("gpu_utilization_ratio")),
    RATIO,
    top=1,
)

MEMORY = _reading(
    "Memory",
    "How full is each GPU's memory? High and flat at no utilization means held but idle.",
    f"{HOST.series('gpu_memory_used_bytes')} / {HOST.series('gpu_memory_total_bytes')}",
    RATIO,
    top=1,
)

POWER = _reading(
    "Power",
    "Is a busy GPU really working? Full utilization at low, flat power is how a hung job looks.",
    _smoothed(HOST.series("gpu_power_watts")),
    "watt",
)

TEMPERATURE = _reading(
    "Temperature",
    "Does one GPU run hotter than its neighbours under the same load?",
    HOST.series("gpu_temperature_celsius"),
    "celsius",
)

JOB_GPUS = _by_job(
    "GPU work by job",
    "How many GPUs' worth of work does each job get done? Compare that with how many it holds.",
    _JOB_UTILIZATION,
    "suffix: GPUs",
)

JOB_CORES = _by_job(
    "CPU cores by job",
    "Is the work going to the CPU instead? Many cores and no GPU work mean CPU training or slow input.",
    HOST.series("job_cpu_cores"),
    "suffix: cores",
)

_XIDS = f"{HOST.series('gpu_xid_errors_total')} or on (uuid) 0 * {HOST.series('gpu_up')}"
_SLOWDOWNS = HOST.series("gpu_clock_limited", 'reason=~"hardware_.*|software_thermal|power_brake"')
HARDWARE = table(
    "Health of each card",
    "Is the hardware to blame? Xids count since boot, and include those that a program's own bug raises. "
    "Slowed is the share of this time range in which heat or the power supply held the clocks down.",
    [Label("GPU", "gpu"), Label("Model", "name"), Label("UUID", "uuid")],
    [
        Figure("Lost", _for_each_card(f"1 - {HOST.series('gpu_up')}"), color="red"),
        Figure("Xids", _for_each_card(_XIDS), color="orange"),
        Figure("Uncorrected ECC", _for_each_card(HOST.series("gpu_ecc_uncorrected_errors_total")), color="red"),
        Figure("Row remap failed", _for_each_card(HOST.series("gpu_row_remap_failed")), color="red"),
        Figure(
            "Slowed",
            _for_each_card(f"max by (uuid) (avg_over_time({_SLOWDOWNS}[$__range]))"),
            RATIO,
            "orange",
            notable=0.01,
        ),
    ],
    sort_by="GPU",
)

ALERTS = annotation(
    "Alerts",
    "orange",
    HOST.with_job_name(f"max without (gpu) ({HOST.series('alert_firing')})"),
    title="{{kind}}",
    text="{{cause}}",
    tags=("severity", "user", "name"),
)

NODE = dashboard(
    uid=NODE_UID,
    title="gpuwatch: Node",
    description="One host's GPUs, the jobs on them, and its alerts.",
    since="6h",
    host=host_variable(many=False),
    link=link_to("Fleet", FLEET_UID),
    annotations=[ALERTS],
    sections={
        "Now": [(4, [*headline(HOST), LAST_LOOK]), (6, [firing_alerts(HOST, with_host=False)])],
        "GPUs": [(10, [STATES, JOBS]), (8, [UTILIZATION, MEMORY]), (8, [POWER, TEMPERATURE])],
        "Jobs": [(8, [JOB_GPUS, JOB_CORES])],
        "Hardware": [(10, [HARDWARE])],
    },
)
