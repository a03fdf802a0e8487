"""The manual says what the product does."""

import re
import textwrap
from pathlib import Path

import pytest

from gpuwatch.config.loading import keys, load_settings
from gpuwatch.kinds import KINDS
from tests.support.board import StillDaemon
from tests.support.cases import CaseBox, case_path
from tests.support.scenes import play, scene

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
ALERTS = PAGES[ROOT / "docs/alerts.md"]


def sample(case):
    [alert] = play(CaseBox(case_path(case)), minutes=30).steps[-1].alerts
    prose = [textwrap.fill(text, 110) for text in (alert.summary, alert.cause.explanation)]
    return "\n".join([*prose, alert.cause.fix])


def test_each_kind_has_a_sample_that_is_what_its_case_gives():
    samples = dict(re.findall(r"<!-- case: (\S+) -->\n```text\n(.*?)\n```", ALERTS, re.DOTALL))
    assert (len(samples), samples) == (len(KINDS), {case: sample(case) for case in samples})


def test_every_cause_is_explained():
    source = "".join(path.read_text() for path in (ROOT / "gpuwatch/rules").glob("*.py"))
    causes = set(re.findall(r'Cause\(\s*"(\w+)"', source))
    assert len(causes) > 20
    assert [cause for cause in causes if f"`{cause}`" not in ALERTS] == []


def test_every_setting_and_route_is_named(tmp_path):
    manual = "".join(PAGES.values())
    assert [key for key, _ in keys() if not re.search(rf"\b{key[-1]}\b", manual)] == []
    routes = StillDaemon(tmp_path, scene()).json("/openapi.json")["paths"]
    assert [route for route in routes if re.sub(r"\{\w+\}", "{id}", route) not in PAGES[ROOT / "docs/api.md"]] == []


def test_every_toml_example_loads(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", "".join(PAGES.values()), re.DOTALL)
    for example in examples:
        (tmp_path / "example.toml").write_text(textwrap.dedent(example))
        assert load_settings(tmp_path / "example.toml", environment={}).model_fields_set
    assert len(examples) > 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
