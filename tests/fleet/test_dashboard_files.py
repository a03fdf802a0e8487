"""What can be told about the dashboards and the compose file without running them."""

import json
import shutil
import subprocess
from pathlib import Path, PurePosixPath
from typing import get_args

import pytest

from gpuwatch.config.settings import Settings
from gpuwatch.kinds import SEVERITIES
from gpuwatch.web.views import GpuState
from grafana.source.__main__ import FILES
from grafana.source.shared import SEVERITY_COLORS, STATE_COLORS
from tests.fleet.support import DASHBOARDS, DEPLOY, GRAFANA, panels, read_yaml
from tests.support.daemon import need, need_program

SCHEMA = Path(__file__).with_name("schema")
TSC_FLAGS = "--noEmit --strict --skipLibCheck --target es2022 --module esnext --moduleResolution bundler"
GRAFANA_UNITS = {"none", "percentunit", "s", "bytes", "watt", "celsius", "string"}
MISTAKES = {
    "panel-key": ('"description": "How', '"descripton": "How'),
    "panel-type": ('"state-timeline"', '"statetimeline"'),
    "option-value": ('"graphMode": "none"', '"graphMode": "off"'),
    "field-style": ('"showPoints"', '"showDots"'),
}


def test_the_json_is_what_the_source_builds():
    committed = {f"{name}.json": dashboard for name, dashboard in DASHBOARDS.items()}
    assert committed == FILES, "run: python -m grafana.source"


def test_grafanas_types_accept_the_dashboards_and_refuse_mistakes(tmp_path):
    need_program("node")
    need((SCHEMA / "node_modules").is_dir(), "Grafana's types: npm install --prefix tests/fleet/schema")
    (tmp_path / "node_modules").symlink_to(SCHEMA / "node_modules")
    shutil.copy(SCHEMA / "dashboard.ts", tmp_path)
    texts = {name: json.dumps(dashboard) for name, dashboard in DASHBOARDS.items()}
    texts |= {name: texts["node"].replace(*mistake) for name, mistake in MISTAKES.items()}
    for name, text in texts.items():
        source = f'import type {{Dashboard}} from "./dashboard";\nexport const checked: Dashboard = {text};'
        (tmp_path / f"{name}.ts").write_text(source)

    command = [SCHEMA / "node_modules/.bin/tsc", *TSC_FLAGS.split(), *(f"{name}.ts" for name in texts)]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300).stdout

    assert {line.partition(".ts(")[0] for line in errors.splitlines() if line[0] != " "} == set(MISTAKES), errors


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_each_panel_answers_a_question_in_a_unit_from_the_chosen_data_source(dashboard):
    for panel in panels(dashboard):
        field = panel["fieldConfig"]
        overridden = [one["value"] for each in field["overrides"] for one in each["properties"] if one["id"] == "unit"]
        for unit in (field["defaults"]["unit"], *overridden):
            assert unit in GRAFANA_UNITS or unit.startswith("suffix: "), panel["title"]
        assert "?" in panel["description"], panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}", panel["title"]


def test_every_state_and_severity_has_a_colour():
    assert set(STATE_COLORS) == set(get_args(GpuState))
    assert set(SEVERITY_COLORS) == set(SEVERITIES)


def test_the_ranked_hosts_link_to_the_node_dashboard():
    ranking = next(panel for panel in panels("fleet") if panel["title"] == "Hosts ranked by waste")
    node = DASHBOARDS["node"]
    variable = node["templating"]["list"][1]["name"]
    assert f"/d/{node['uid']}?var-{variable}=${{__value" in json.dumps(ranking["fieldConfig"]["overrides"])


def test_compose_joins_grafana_to_prometheus_to_gpuwatch_on_loopback():
    services = read_yaml(DEPLOY / "compose.yml")["services"]
    flags = dict(flag.split("=") for flag in services["prometheus"]["command"])
    (source,) = read_yaml(GRAFANA / "provisioning/datasources/gpuwatch.yml")["datasources"]
    config = read_yaml(_mounted(services["prometheus"], flags["--config.file"]))

    assert {service["network_mode"] for service in services.values()} == {"host"}
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert source["url"] == f"http://{flags['--web.listen-address']}" == "http://127.0.0.1:9090"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": [str(Settings().listen)]}]


def test_compose_mounts_what_grafana_is_told_to_load():
    grafana = read_yaml(DEPLOY / "compose.yml")["services"]["grafana"]
    (provider,) = read_yaml(_mounted(grafana, "/etc/grafana/provisioning/dashboards/gpuwatch.yml"))["providers"]

    assert {path.name for path in _mounted(grafana, provider["options"]["path"]).rglob("*.json")} == set(FILES)
    assert _mounted(grafana, "/etc/grafana/provisioning/datasources/gpuwatch.yml").is_file()
    assert _mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()


def _mounted(service, path):
    """The file in this repository that a container finds at `path`."""
    mounts, path = (volume.split(":")[:2] for volume in service["volumes"]), PurePosixPath(path)
    (found,) = (
        DEPLOY / outside / path.relative_to(inside) for outside, inside in mounts if path.is_relative_to(inside)
    )
    return found
