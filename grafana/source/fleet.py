"""Every host at once: what is in use, who wastes what, and where to look first."""

from grafana.source.dashboard import dashboard, host_variable, link_to
from grafana.source.panels import (
    COUNT,
    GPU_HOURS,
    JOB_HOURS,
    RATIO,
    SECONDS,
    Figure,
    Json,
    bars,
    graph,
    stat,
    table,
)
from grafana.source.queries import Hosts
from grafana.source.shared import FLEET_UID, HOST, NODE_UID, STATE_COLORS, firing_alerts, headline

HOSTS = Hosts('instance=~"$host"')
MOST_BARS = 12

# A host whose sampling has stopped withdraws gpuwatch_driver_up, so this takes in down, stale and blind.
_IS_WATCHED = (
    f'max by (instance) ({HOSTS.series("driver_up")}) or 0 * max by (instance) (up{{job="gpuwatch", {HOSTS.matcher}}})'
)


def _ranking(title: str, description: str, *, of: str, by: str, unit: str) -> Json:
    worst = f"topk({MOST_BARS}, {HOSTS.wasted_hours(of, by)} > 0)"
    named = f'label_replace({worst}, "{by}", "(no owner)", "{by}", "")'
    return bars(title, description, f"sort_desc({HOSTS.or_nothing(named, by)})", legend=by, unit=unit)


def _highest(name: str) -> str:
    return f"max by (instance) ({HOSTS.series(name)})"


UNWATCHED = stat(
    "Hosts not watched",
    "How many hosts are missing from these figures, because gpuwatch is down, has stopped sampling "
    "or cannot reach the driver? The last table names them.",
    f"sum(1 - ({_IS_WATCHED}))",
    color="red",
)

GPUS_BY_STATE = graph(
    "GPUs by state",
    "Is the fleet short of GPUs, or are they held and idle? "
    "A lost GPU doesn't answer; an unknown one reports no utilization, as under MIG.",
    f"sum by (state) ({HOSTS.series('gpu_state')})",
    legend="{{state}}",
    unit=COUNT,
    stacked=True,
    colors=STATE_COLORS,
)

ALERTS_BY_KIND = graph(
    "Alerts by kind",
    "When did the trouble start, and is it getting better?",
    HOSTS.or_nothing(HOSTS.alerts("kind"), "kind"),
    legend="{{kind}}",
    unit=COUNT,
    stacked=True,
    colors={"nothing": "green"},
)

WASTE = [
    _ranking(
        "Wasted GPU-hours by user",
        f"Who would gain most from some help? The first {MOST_BARS} in this time range.",
        of="gpu",
        by="user",
        unit=GPU_HOURS,
    ),
    _ranking(
        "Wasted GPU-hours by kind",
        "Which mistake costs most, and so deserves a line in the site's guide?",
        of="gpu",
        by="kind",
        unit=GPU_HOURS,
    ),
    _ranking(
        "Wasted job-hours by user",
        "Who is losing their own time without blocking a GPU, such as by training on the CPU?",
        of="job",
        by="user",
        unit=JOB_HOURS,
    ),
]

HOSTS_RANKED = table(
    "Hosts ranked by waste",
    "Which host should I look at first, and which has room? Its name opens the Node dashboard. "
    "Waste is for the time range; the rest is now.",
    [HOST],
    [
        Figure("Wasted", HOSTS.or_zero(HOSTS.wasted_hours("gpu", "instance"), "instance"), GPU_HOURS, "orange"),
        Figure("Alerts", HOSTS.or_zero(HOSTS.alerts("instance"), "instance"), color="orange"),
        *(
            Figure(state.capitalize(), HOSTS.gpus(state, "instance"), color=STATE_COLORS[state])
            for state in ("busy", "held", "free", "lost")
        ),
        Figure("Utilization", f"avg by (instance) ({HOSTS.series('gpu_utilization_ratio')})", RATIO),
        Figure("Hottest", _highest("gpu_temperature_celsius"), "celsius", "red", notable=85),
    ],
    sort_by="Wasted",
)

DAEMONS = table(
    "gpuwatch on each host",
    "Can I trust a host's silence? Not if it is unwatched, or if its messages are stuck in the outbox.",
    [HOST],
    [
        Figure("Not watched", f"1 - ({_IS_WATCHED})", color="red"),
        Figure("Last look", f"time() - {_highest('last_sample_timestamp_seconds')}", SECONDS, "red", notable=120),
        Figure("Messages waiting", f"sum by (instance) ({HOSTS.series('outbox_messages')})"),
        Figure("Longest wait", _highest("outbox_oldest_age_seconds"), SECONDS, "red", notable=600),
        Figure(
            "Failed deliveries",
            f"sum by (instance) (increase({HOSTS.series('notification_failures_total')}[$__range]))",
            color="orange",
        ),
    ],
    sort_by="Not watched",
)

FLEET = dashboard(
    uid=FLEET_UID,
    title="gpuwatch: Fleet",
    description="Busy, idle and free GPUs on every host, and whose jobs waste them.",
    since="24h",
    host=host_variable(many=True),
    link=link_to("Node", NODE_UID),
    sections={
        "Now": [(4, [*headline(HOSTS), UNWATCHED]), (9, [firing_alerts(HOSTS, with_host=True)])],
        "In this time range": [(8, [GPUS_BY_STATE, ALERTS_BY_KIND]), (9, WASTE)],
        "Hosts": [(10, [HOSTS_RANKED]), (8, [DAEMONS])],
    },
)
