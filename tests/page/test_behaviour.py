"""How the page refreshes, copies, follows links and owns up to old data, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.boxes import CPU_BOUND_PID, STRANDED_PID, Demo

SHORT = {"viewport": {"width": 1000, "height": 400}}
TOKEN = "a-token-that-is-long-enough"


def alert_of(tab, kind):
    [alert] = tab.daemon.json("/api/v1/alerts", kind=kind)["alerts"]
    return alert


def set_hidden(page, is_hidden):
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        is_hidden,
    )


def test_a_refresh_keeps_the_selection_the_focus_the_folds_and_the_scroll(visit):
    tab = visit(Demo(), 180, tab=SHORT)
    page = tab.open()
    card = page.get_by_role("article", name="train.py")
    card.get_by_text("Silence it").press("Enter")
    card.locator("h3 a").evaluate(
        "(link) => { getSelection().setBaseAndExtent(link.firstChild, 0, link.firstChild, 8); link.scrollIntoView(); }"
    )
    top = card.bounding_box()["y"]
    tab.daemon.box.end(STRANDED_PID)  # whose alert stands above
    tab.daemon.run(120)
    tab.wait()
    expect(page.locator(".alert h3")).to_have_text([re.compile("^train.py.* 4 min"), re.compile("^explore")])
    assert page.evaluate("getSelection().toString()") == "train.py"
    expect(card.get_by_text("Silence it")).to_be_focused()
    expect(card.locator(".silencing pre")).to_be_visible()
    assert card.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_reordering_goes_around_the_selection(visit):
    page = visit(Demo(), 5).open()
    outcomes = page.evaluate(
        """async () => {
            const { el, update } = await import("./page/dom.js");
            const list = document.body.appendChild(el("ul"));
            const show = (keys) => update(list, [...keys].map((key) => el("li", { "data-key": key }, key)));
            show("abcd");
            getSelection().selectAllChildren(list.children[2]);
            return ["cab", "abxc", "xcba", "bac"].map((keys) => (show(keys), `${list.textContent} ${getSelection()}`));
        }"""
    )
    assert outcomes == ["cab c", "abxc c", "xcba c", "bac c"]


def test_an_alert_that_fires_unfolds_and_is_announced(visit):
    tab = visit(Demo(), 60)
    page = tab.open()
    cause = page.get_by_role("article", name="fit_segmenter").locator(".cause")
    expect(cause).to_be_hidden()
    tab.daemon.run(120)
    tab.wait()
    expect(cause).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("New alert: fit_segmenter.py holds 4 GPUs")


def test_a_hidden_tab_rests_and_catches_up(visit):
    tab = visit(Demo(), 60)
    page = tab.open()
    set_hidden(page, True)
    tab.daemon.run(120)
    tab.wait(120)
    set_hidden(page, False)
    expect(page).to_have_title(re.compile("^2 firing"))
    assert tab.requests.count(f"{tab.url}api/v1/alerts") == 2


@pytest.mark.parametrize("is_secure", [True, False], ids=["localhost", "plain HTTP"])
def test_the_fix_is_copied_whole(visit, is_secure):
    tab = visit(Demo(), 180)
    page = tab.open(tab.url if is_secure else tab.plain_url)
    assert page.evaluate("'clipboard' in navigator") == is_secure
    kind = "stranded_gpus" if is_secure else "training_without_gpu"  # the two share one clipboard
    alert = alert_of(tab, kind)
    button = page.locator(f"#alert-{alert['id']}").get_by_role("button", name="Copy the fix")
    button.press("Enter")
    expect(button).to_have_text("Copied")
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator("textarea")).to_have_value(alert["cause"]["fix"])


def test_a_link_leads_to_its_alert_and_says_when_it_has_resolved(visit):
    tab = visit(Demo(), 180, tab=SHORT)
    alert = alert_of(tab, "training_without_gpu")
    page = tab.open(f"{tab.url}#alert-{alert['id']}")
    linked = page.locator(".linked")
    expect(linked).to_contain_text(alert["summary"])
    expect(linked).to_be_focused()
    expect(linked).to_be_in_viewport(ratio=0.95)
    tab.daemon.box.end(CPU_BOUND_PID)
    tab.daemon.run(330)
    page.reload()
    expect(linked.locator(".when")).to_have_text(re.compile("^Resolved [45] min ago: the job ended"))
    page.evaluate("location.hash = '#alert-0123'")
    expect(linked).to_contain_text("not on record")


def test_stopped_sampling_is_shown_by_the_daemons_clock(visit):
    tab = visit(Demo(), 180)
    page = tab.open()
    expect(page.locator(".freshness")).to_have_text("Live")
    tab.daemon.time += 600
    tab.wait()
    expect(page.get_by_role("alert")).to_contain_text("Sampling has stopped. What is shown below is old.")
    expect(page.locator(".freshness")).to_have_text("Last reading 10 min ago")
    expect(page.locator(".gpu")).to_have_count(8)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("Sampling has stopped.")
    expect(page.locator(".alert")).to_have_count(3)
    tab.daemon.run(5)
    tab.wait()
    expect(page.locator(".freshness")).to_have_text("Live")


def test_an_unreachable_daemon_withdraws_the_all_clear_until_it_is_back(visit):
    box = Demo()
    box.box.actors = []
    tab = visit(box, 10)
    page = tab.open()
    expect(page.locator(".all-clear")).to_be_visible()
    page.context.set_offline(True)
    tab.wait(180)
    expect(page.get_by_role("alert")).to_contain_text("gpuwatch cannot be reached.")
    expect(page.locator(".freshness")).to_have_text("Last reading 3 min ago")
    expect(page.locator(".all-clear")).to_have_count(0)
    page.context.set_offline(False)
    tab.wait()
    expect(page.locator(".all-clear")).to_be_visible()
    expect(page.locator("#warning")).to_be_empty()


def test_before_the_first_look_nothing_is_claimed(visit):
    page = visit(Demo(), 0).open()
    expect(page.get_by_role("alert")).to_contain_text("gpuwatch is starting.")
    expect(page.locator("#alerts")).to_contain_text("no current readings")


@pytest.mark.parametrize("is_in_url", [False, True], ids=["at the prompt", "in the URL"])
def test_it_works_under_a_prefix_with_the_token_as_a_password(visit, is_in_url):
    options = {} if is_in_url else {"http_credentials": {"username": "anyone", "password": TOKEN}}
    tab = visit(Demo(), 180, prefix="/gpu-7", tab=options, access={"token": TOKEN, "require_token": True})
    assert tab.daemon.http.get("/").status_code == 401
    page = tab.open(f"{tab.url}gpu-7/".replace("//", f"//anyone:{TOKEN}@" if is_in_url else "//"))
    expect(page.locator(".alert")).to_have_count(3)
    expect(page.locator(".gpu").first).to_have_css("display", "grid")
    assert all("/gpu-7/" in url for url in tab.requests)
