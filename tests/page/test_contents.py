"""What the page shows of each kind of box, in headless Chromium."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.page.boxes import CPU_BOUND_PID, NOTEBOOK_PID, STRANDED_PID, Demo
from tests.support.cases import CaseBox, case_path

PHONE = {"viewport": {"width": 320, "height": 640}}
HOSTILE = ["<img src=x onerror=alert(1)>", '"><svg onload=alert(1)>&amp;', "W" * 400]


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_alerts_come_first_with_owner_cause_and_fix(visit):
    tab = visit(Demo(), 180)
    page, alerts = tab.open(), tab.daemon.json("/api/v1/alerts")["alerts"]
    expect(page).to_have_title("2 firing · simulated-box · gpuwatch")
    expect(page.locator("#masthead")).to_contain_text("Simulated: no real GPUs")
    expect(page.locator("h2")).to_contain_text(["Alerts 2 firing · 1 pending", "GPUs 3 busy", "Jobs that hold no GPU"])
    expect(page.locator(".alert .badge")).to_have_text(["Warning", "Warning", "Pending (info)"])
    for alert in alerts:
        card = page.get_by_role("article", name=alert["summary"])
        expect(card.locator(".owner")).to_have_text(alert["job"]["user"])
        expect(card.locator(".cause")).to_have_text(alert["cause"]["explanation"])
        expect(card.locator(".cause")).to_be_visible(visible=alert["state"] == "firing")
        assert card.locator("pre").all_text_contents() == [
            alert["cause"]["fix"],
            f'gpuwatch silence add --job {alert["job"]["id"]} --for 1d --comment "why"',
        ]
    expect(page.get_by_role("article", name="fit_segmenter").locator(".named .share")).to_have_text(["0%"] * 3)
    expect(page.locator(".gpu").nth(6)).to_contain_text(re.compile("GPU 6Held, idle.*40.0 of 80 GiB.*explore.ipynb"))
    expect(page.locator("#other-jobs .job-name")).to_have_text("train.py")


def test_hostile_names_are_only_ever_text(visit):
    box = Demo(host_name=HOSTILE[0])
    box.change(STRANDED_PID, argv=("python", f"{HOSTILE[0]}.py", "--epochs", HOSTILE[2]), user=HOSTILE[1])
    box.change(CPU_BOUND_PID, argv=("python", f"{HOSTILE[2]}.py", "--epochs", "3"), container_name=HOSTILE[1])
    box.change(NOTEBOOK_PID, env={"JPY_SESSION_NAME": f"{HOSTILE[1]}.ipynb"}, user=HOSTILE[2])
    tab = visit(box, 180, tab=PHONE)
    page = tab.open()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    names = {job["name"] for job in tab.daemon.json("/api/v1/jobs")["jobs"]}
    assert {f"{HOSTILE[0]}.py", f"{HOSTILE[1]}.ipynb"} < names == set(page.locator(".job-name").all_text_contents())
    expect(page.get_by_role("article", name=HOSTILE[0]).locator(".owner")).to_have_text(HOSTILE[1])
    expect(page.locator("[onerror], [onload], main img")).to_have_count(0)
    assert fits_its_window(page)
    page.set_viewport_size({"width": 1200, "height": 800})
    assert fits_its_window(page)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_a_job_id_is_quoted_for_the_shell(visit):
    page, word = visit(Demo(), 5).open(), "it's $(date); `id`"
    quoted = page.evaluate("async (word) => (await import('./page/text.js')).shellQuoted(word)", word)
    assert quoted == shlex.quote(word)


def test_a_silenced_alert_says_so(visit):
    tab = visit(Demo(), 180)
    silence = {"user": "user1000", "duration": "1d", "comment": "profiling"}
    tab.daemon.client(uid=0).post("/api/v1/silences", json=silence).raise_for_status()
    page = tab.open()
    expect(page.get_by_role("article", name="fit_segmenter").get_by_text("Silenced", exact=True)).to_be_visible()
    expect(page.locator(".gpu").nth(1).locator(".flag")).to_have_text("Silenced")
    expect(page).to_have_title(re.compile("^1 firing"))


def test_a_sparkline_has_a_gap_where_nothing_is_known(visit):
    tab = visit(Demo(), 60)
    tab.daemon.time += 300
    tab.daemon.run(60)
    sparkline = tab.open().locator(".sparkline").first
    assert sparkline.locator(".line").get_attribute("d").count("M") == 2
    expect(sparkline).to_have_accessible_name(re.compile(r"last 30 min: 9\d% on average.*unknown for 27 min"))


def test_a_blind_daemon_is_not_an_all_clear(visit):
    page = visit(CaseBox(case_path("driver-mismatch")), 120).open()
    expect(page.locator(".freshness")).to_have_text("Cannot see the GPUs")
    expect(page.locator(".alert .badge")).to_have_text("Critical")
    expect(page.locator(".silencing pre")).to_contain_text("sudo gpuwatch silence add --kind monitor_blind")
    expect(page.locator("#other-jobs h2")).to_have_text("Jobs whose GPU use is unknown")


def test_mig_is_unknown_rather_than_idle_and_its_limit_is_stated(visit):
    page = visit(CaseBox(case_path("mig-no-utilization")), 60, tab=PHONE).open()
    expect(page.locator("#alerts")).to_contain_text("No waste found. Watching 1 job, within the limits below.")
    expect(page.locator(".now strong")).to_have_text("n/a")
    expect(page.locator(".slice")).to_contain_text(["train.py", "Free"])
    expect(page.locator("#limits")).to_contain_text("no utilization for MIG slices")
    expect(page.locator(".sparkline, .simulated")).to_have_count(0)


def test_a_crowd_of_jobs_is_folded_and_opens_from_the_keyboard(visit):
    page = visit(CaseBox(case_path("shared-node")), 10).open()
    expect(page.locator(".job")).to_have_count(64)
    expect(page.locator(".job:visible")).to_have_count(24)
    page.get_by_text("5 more").first.press("Enter")
    expect(page.locator(".job:visible")).to_have_count(29)
