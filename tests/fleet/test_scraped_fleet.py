"""A real Prometheus scrapes three demo hosts with the shipped config, and is asked what Grafana would ask."""

import re
import shutil
import socket
import time
from contextlib import ExitStack

import pytest
import yaml

from tests.fleet.support import DASHBOARDS, DEPLOY, panels, prometheus, rules, uncommented
from tests.support.daemon import WASTE_KINDS, Daemon, need_program, wait_until

TOKEN = "a-token-that-only-this-test-knows"
NEEDS_TOKEN = f'[access]\ntoken = "{TOKEN}"\nrequire_token = true\n'
FINDS_NOTHING = "".join(f"[rules.{kind}]\nenabled = false\n" for kind in WASTE_KINDS)
HOSTS = {"gpu-1": "", "gpu-2": NEEDS_TOKEN, "calm": FINDS_NOTHING}
DEAD_HOST = "dead"
# The calm host also stands for one that runs no job at all.
DROP_CALM_JOBS = {"source_labels": ["instance", "__name__"], "regex": "calm;gpuwatch_job_.*", "action": "drop"}
PANELS = {(name, panel["title"]): panel for name in DASHBOARDS for panel in panels(name)}
BUSY_VIEW = {"fleet": ".+", "node": "gpu-1"}  # what $host is


class Fleet:
    def __init__(self, http, daemons):
        self.http, self.daemons = http, daemons

    def ask(self, query, host="", *, over_time=False):
        """Each series' labels and last value, once Grafana's variables have been filled in."""
        for name, value in {"$host": host, "$__range": "10m", "$__rate_interval": "1m"}.items():
            query = query.replace(name, value)
        now = time.time()
        path, when = ("query_range", {"start": now - 60, "end": now, "step": 1}) if over_time else ("query", {})
        reply = self.http.post(f"/api/v1/{path}", data={"query": query, **when}).json()
        assert reply["status"] == "success", reply
        found = reply["data"]["result"]
        return [(one["metric"], float((one["values"][-1] if over_time else one["value"])[1])) for one in found]

    def panel(self, dashboard, title, host):
        """A result for each of the panel's queries."""
        targets = PANELS[dashboard, title]["targets"]
        return [self.ask(target["expr"], host, over_time=target["range"]) for target in targets]

    def shown(self, dashboard, title, host, label=None):
        (result,) = self.panel(dashboard, title, host)
        return {labels.get(label): value for labels, value in result}

    def table(self, dashboard, title, host):
        """The rows, merged and titled as the panel's transformations prescribe."""
        titles, rows = PANELS[dashboard, title]["transformations"][1]["options"]["renameByName"], {}
        figures = [column for name, column in titles.items() if name.startswith("Value")]
        for figure, result in zip(figures, self.panel(dashboard, title, host), strict=True):
            for labels, value in result:
                cells = {titles[name]: text for name, text in labels.items()}
                rows.setdefault(frozenset(cells.items()), cells)[figure] = value
        return list(rows.values())


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    need_program("prometheus")
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as running:
        daemons = {
            name: running.enter_context(Daemon(folder / name, config=config, arguments=["--host-name", name]))
            for name, config in HOSTS.items()
        }
        dead = running.enter_context(socket.socket())
        dead.bind(("127.0.0.1", 0))  # ours, and never listening
        ports = {name: daemon.port for name, daemon in daemons.items()} | {DEAD_HOST: dead.getsockname()[1]}
        fleet = Fleet(running.enter_context(prometheus(_config(folder / "prometheus", ports))), daemons)
        wait_until(lambda: len(fleet.ask("up")) == len(ports))
        wait_until(lambda: len(fleet.ask("count_over_time(gpuwatch_build_info[1m]) > 1")) == len(HOSTS))
        wait_until(lambda: len(fleet.ask("increase(gpuwatch_wasted_gpu_seconds_total[1m]) > 0")) == 4)
        yield fleet


def _config(folder, ports):
    shutil.copytree(DEPLOY / "prometheus", folder)
    path = folder / "prometheus.yml"
    config = yaml.safe_load(uncommented(path.read_text()))
    del config["alerting"]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": name}} for name, port in ports.items()
    ]
    job["metric_relabel_configs"] = [DROP_CALM_JOBS]
    (folder / job["authorization"]["credentials_file"]).write_text(f"{TOKEN}\n")
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parametrize(("dashboard", "title"), PANELS)
def test_each_query_returns_data_whether_or_not_anything_is_wrong(fleet, dashboard, title):
    for host in (BUSY_VIEW[dashboard], "calm"):
        assert all(fleet.panel(dashboard, title, host)), host


@pytest.mark.parametrize(("dashboard", "title"), PANELS)
def test_only_the_panels_about_gpuwatch_itself_claim_anything_about_a_dead_host(fleet, dashboard, title):
    says_something = any(fleet.panel(dashboard, title, DEAD_HOST))
    assert says_something == (title in ("Hosts not watched", "gpuwatch on each host"))


@pytest.mark.parametrize(("dashboard", "title"), [key for key, panel in PANELS.items() if panel["type"] == "table"])
def test_a_table_names_each_label_and_its_queries_merge_into_whole_rows(fleet, dashboard, title):
    rows = fleet.table(dashboard, title, "gpu-1")
    assert {len(result) for result in fleet.panel(dashboard, title, "gpu-1")} == {len(rows)}


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_the_host_variable_lists_the_hosts(fleet, dashboard):
    (variable,) = (one for one in DASHBOARDS[dashboard]["templating"]["list"] if one["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    reply = fleet.http.get(f"/api/v1/label/{label}/values", params={"match[]": metric})
    assert set(reply.json()["data"]) == set(HOSTS)


def test_each_alert_is_one_annotation(fleet):
    (annotation,) = DASHBOARDS["node"]["annotations"]["list"]
    found = [labels for labels, _ in fleet.ask(annotation["expr"], "gpu-1", over_time=True)]
    used = re.findall(r"\w+", annotation["titleFormat"] + annotation["textFormat"] + annotation["tagKeys"])
    assert sorted(labels["name"] for labels in found) == ["explore.ipynb", "fit_segmenter.py", "train.py"]
    assert all(set(used) <= set(labels) for labels in found)


def test_the_demo_exports_every_metric_that_a_dashboard_or_a_rule_names(fleet):
    queries = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    queries += [rule["expr"] for rule in rules()]
    named = set(re.findall(r"(?<!:)\bgpuwatch_\w+", " ".join(queries)))
    exported = set(re.findall(r"(?m)^gpuwatch_\w+", fleet.daemons["gpu-1"].metrics()))
    assert named - exported == set()


def test_the_rules_record_and_find_only_the_dead_host(fleet):
    for name in (rule["record"] for rule in rules() if "record" in rule):
        wait_until(lambda name=name: fleet.ask(f"{name} > 0"))
    wait_until(lambda: [(a["alertname"], a["instance"]) for a, _ in fleet.ask("ALERTS")] == [("GpuwatchDown", "dead")])
    groups = fleet.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def test_the_fleets_headline(fleet):
    expected = {"Busy GPUs": 9, "Held but idle": 12, "Free GPUs": 3, "Alerts firing": 6, "Hosts not watched": 1}
    assert {title: fleet.shown("fleet", title, ".+")[None] for title in expected} == expected


def test_an_alert_is_one_row_with_its_owner_and_cause(fleet):
    rows = fleet.table("fleet", "Firing alerts", ".+")
    assert sorted((row["Host"], row["Owner"], row["Job"], row["Cause"], row["GPUs"]) for row in rows) == [
        (host, *alert)
        for host in ("gpu-1", "gpu-2")
        for alert in (
            ("user1000", "fit_segmenter.py", "framework_grabs_all_gpus", 3),
            ("user1002", "train.py", "cpu_only_build", 0),
            ("user1003", "explore.ipynb", "idle_notebook", 1),
        )
    ]


def test_waste_is_ranked_worst_first(fleet):
    # Three stranded GPUs overtake the notebook's one, even if Prometheus missed their first seconds.
    wait_until(lambda: list(fleet.shown("fleet", "Wasted GPU-hours by user", ".+", "user")) == ["user1000", "user1003"])
    assert list(fleet.shown("fleet", "Wasted GPU-hours by kind", ".+", "kind")) == ["stranded_gpus", "idle_allocation"]
    assert list(fleet.shown("fleet", "Wasted job-hours by user", ".+", "user")) == ["user1002"]


def test_a_calm_host_shows_nothing_and_zero(fleet):
    assert fleet.table("fleet", "Firing alerts", "calm") == [{"Kind": "nothing", "GPUs": 0}]
    assert fleet.shown("fleet", "Wasted GPU-hours by kind", "calm", "kind") == {"nothing": 0}
    assert fleet.shown("fleet", "Wasted in this range", "calm") == {None: 0}


def test_the_timeline_and_the_jobs_agree_with_the_api(fleet):
    gpus = fleet.daemons["gpu-1"].json("/api/v1/gpus")["gpus"]
    (mapping,) = PANELS["node", "State of each GPU"]["fieldConfig"]["defaults"]["mappings"]
    codes = fleet.shown("node", "State of each GPU", "gpu-1", "gpu")
    assert {int(gpu): mapping["options"][f"{code:g}"]["text"] for gpu, code in codes.items()} == {
        gpu["index"]: gpu["state"] for gpu in gpus
    }
    assert {(int(row["GPU"]), row["Job id"]) for row in fleet.table("node", "Jobs on each GPU", "gpu-1")} == {
        (gpu["index"], job_id) for gpu in gpus for job_id in gpu["job_ids"]
    }


def test_a_silenced_alert_stays_one_row_and_says_so(fleet):
    silence = {"user": "user1000", "duration": "1h", "comment": "known"}
    as_admin = {"Authorization": f"Bearer {TOKEN}"}
    fleet.daemons["gpu-2"].http.post("/api/v1/silences", json=silence, headers=as_admin).raise_for_status()
    wait_until(lambda: fleet.ask("gpuwatch_alert_silenced == 1"))

    rows = sorted((row["Owner"], row.get("Silenced")) for row in fleet.table("node", "Firing alerts", "gpu-2"))
    assert rows == [("user1000", "yes"), ("user1002", None), ("user1003", None)]
