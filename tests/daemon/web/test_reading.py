"""The page as somebody reads it: in order, holding still, with addresses, in a hidden tab and over a slow link."""

import json
import re
import threading

import pandas as pd
import pytest
from playwright.sync_api import expect

from plantwatch.values.times import SECOND
from tests.support import plantwatch, wait_for
from tests.support.browser import card, open_page
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

NAMES = [f"pump{n}" for n in range(50)]
CONFIG = """
sources.broker = {{ kind = "mqtt", url = "{url}" }}
[[assets]]
names = {names}
signals.a = {{ source = "broker", topic = "plant/{{asset}}", unit = "degC", max_age = "1h" }}
[assets.monitors.sum]
model = "sum.onnx"
alerts = [
    {{ output = "now", below = 0, severity = "info" }},
    {{ output = "now", above = 1000, severity = "critical", summary = "</script> Too hot" }},
]
"""
SLOW_LINK = """
const quick = fetch;
window.fetch = async (...question) => {
  const answer = await quick(...question);
  await new Promise((done) => setTimeout(done, 1800));
  return answer;
};
"""
HIDE = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """The value of pump1 keeps rising, and the others are 5."""
    folder, stop = tmp_path_factory.mktemp("plant"), threading.Event()
    summing_model(folder / "sum.onnx", period=SECOND // 4)
    with Mosquitto(folder) as broker, Daemon(folder, CONFIG.format(url=broker.url, names=json.dumps(NAMES))) as daemon:
        daemon.wait_ready()
        daemon.url, client = f"http://127.0.0.1:{daemon.port}/", broker.subscribe().client
        daemon.send = lambda asset, value: client.publish(f"plant/{asset}", str(value))
        for name in NAMES:
            daemon.send(name, 5)

        def rise(value=10):
            while not stop.wait(0.2):
                daemon.send("pump1", value := value + 0.25)

        (thread := threading.Thread(target=rise)).start()
        yield daemon
        stop.set()
        thread.join()


@pytest.fixture(scope="module")
def browser():
    with open_page() as page:
        yield page


@pytest.fixture
def page(browser, plant):
    browser.goto(plant.url)
    expect(browser.locator(".card.good")).to_have_count(24)
    return browser


def answers(page, count):
    for _ in range(count):
        page.wait_for_event("requestfinished", lambda request: "/api?" in request.url)


def test_what_is_being_read_holds_still_while_the_worst_come_first(plant, page):
    read = card(page, "pump1")
    read.locator("summary").press("Enter")
    value = read.locator("dd").first
    value.select_text()
    selected, place = page.evaluate("getSelection().toString()"), read.bounding_box()

    plant.send("pump30", -1)
    for name in NAMES[25:30] + NAMES[31:]:  # enough to fill the page
        plant.send(name, 2000)
    expect(page.locator(".card.critical")).to_have_count(24)
    expect(value).to_have_attribute("data-paused", "")
    assert page.evaluate("getSelection().toString()") == selected != ""
    assert [read.bounding_box()[side] for side in "xy"] == [place[side] for side in "xy"]
    expect(read.locator("summary")).to_be_focused()

    page.evaluate("getSelection().empty()")
    expect(value).not_to_have_text(selected)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".card .badge").nth(0)).to_have_text("Info")
    expect(page.locator(".card .badge").nth(1)).to_have_text("No alert")
    for name in NAMES[25:]:
        plant.send(name, 5)


def test_back_reload_and_bookmarks(plant, page):
    names = page.locator(".card .names")
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="Next").click()
    page.reload()
    expect(names).to_have_text(["pump48 sum", "pump49 sum"])
    page.get_by_role("searchbox").press_sequentially("pump17")
    expect(names).to_have_text(["pump17 sum"])
    page.go_back()
    expect(names).to_have_text(["pump48 sum", "pump49 sum"])
    expect(page.get_by_role("searchbox")).to_have_value("")

    page.goto(plant.url)
    (link := page.get_by_role("link", name="pump23 sum")).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    link.click()
    expect(page).to_have_title("pump23 · plantwatch")
    page.go_back()
    wait_for(lambda: page.evaluate("scrollY") == scrolled > 0)

    page.goto(plant.url + "?state=blind")
    expect(page.locator("main")).to_have_text("No monitor matches.")


def test_an_accident_that_is_over_can_be_found_explained_and_printed(plant, page):
    plant.send("pump7", 1234)
    expect(card(page, "pump7").locator(".badge")).to_have_text("Critical")
    plant.send("pump7", 5)
    expect(card(page, "pump7").locator(".badge")).to_have_text("No alert")

    page.get_by_role("link", name="Events").click()
    page.get_by_role("searchbox").fill("pump7 hot")
    page.get_by_role("link", name=re.compile("pump7 sum.*Too hot")).press("Enter")
    expect(page.locator(".facts")).to_contain_text(re.compile("after .*now above 1000.*1,234"))
    expect(page.locator(".moved")).to_have_text("5 → 1,234")
    assert page.locator(".board").bounding_box()["height"] + page.locator(".board").bounding_box()["y"] < 720
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1

    page.get_by_role("link", name="pump7 now").click()
    signal = page.locator("figure").filter(has=page.get_by_text("°C"))
    expect(signal.locator(".scale")).to_have_text(["1,234", "5"])  # the peak outlasts thinning
    expect(signal.locator("path.mark.critical")).to_have_count(1)
    page.locator(".board").press("ArrowRight")
    expect(signal.locator("output")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d · .*°C"))
    page.get_by_role("link", name="Week").click()
    expect(page).to_have_url(re.compile("asset=pump7&span=week"))
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_hidden_tab_keeps_no_values_even_selected_ones(page):
    value = card(page, "pump2").locator(".value")
    value.select_text()
    page.evaluate(HIDE, True)
    expect(value).to_have_text("\N{EN DASH}")
    page.evaluate(HIDE, False)
    expect(value).to_have_text("5")
    expect(page.locator(".notice")).to_have_count(0)


def test_slow_answers_make_nothing_flash(page):
    page.evaluate(SLOW_LINK + "null")
    page.evaluate("""() => new MutationObserver(() => {
        window.flashed ||= Boolean(document.querySelector(".notice, .lapsed"));
    }).observe(document.body, { subtree: true, childList: true, attributes: true })""")
    answers(page, 8)
    assert page.evaluate("window.flashed") is False


def test_replay_writes_the_same_pages_as_one_file(plant, browser, tmp_path):
    times = pd.date_range("2027-01-02", periods=1000, freq="250ms", tz="UTC")
    values = [5] * 500 + [1234] * 20 + [5] * 480
    pd.DataFrame({"time": times} | {f"{name}.a": values for name in NAMES}).to_parquet(tmp_path / "h.parquet")
    plantwatch("replay", plant.path, tmp_path / "h.parquet", "--html", report := tmp_path / "events.html")
    browser.goto(report.as_uri())
    expect(browser.locator("a.event")).to_have_count(50)
    browser.get_by_role("link", name="pump7 sum").click()
    expect(browser.locator(".cause")).to_have_text("</script> Too hot")
    expect(browser.locator(".facts")).to_contain_text("after 5 s")
    expect(browser.locator(".moved")).to_have_text("5 → 1,234")
    browser.go_back()
    expect(browser.locator("a.event")).to_have_count(50)
