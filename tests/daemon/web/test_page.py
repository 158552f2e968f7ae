"""The status page in headless Chromium, and its API, on the real daemon."""

import http.client
import json
import re
import signal

import pytest
from playwright.sync_api import expect

from plantwatch.engine.quality import Reason
from plantwatch.values.times import SECOND
from plantwatch.web.server import accepts
from plantwatch.web.why import why
from tests.support import wait_for
from tests.support.browser import card, open_page
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

ODD = "<img src=x onerror=alert(1)> & \"é\" '$x'"
SENT = {ODD: {"a": 2.5, "on": 1}, "hot": {"a": 90, "on": 1}, "idle": {"a": 1, "on": 0}, "broken": {"a": None, "on": 1}}


def config(folder, url, names):
    summing_model(folder / "sum.onnx", window=2, period=SECOND // 4)
    summing_model(folder / "slow.onnx", window=100_000 // len(names), period=SECOND // 4)
    return f"""
sources.broker = {{ kind = "mqtt", url = "{url}" }}
[[assets]]
names = {json.dumps(names)}
signals.a = {{ source = "broker", topic = "plant/{{asset}}", field = "a", max_age = "10s" }}
signals.on = {{ source = "broker", topic = "plant/{{asset}}", field = "on", max_age = "10s" }}
[assets.monitors.sum]
model = "sum.onnx"
run_when = {{ signal = "on", above = 0.5 }}
alerts = [{{ output = "now", above = 80, summary = "<b>Too hot</b>" }}]
"""


def sending(broker):
    return broker.repeating(0.2, lambda _: {f"plant/{asset}": json.dumps(payload) for asset, payload in SENT.items()})


@pytest.fixture
def page():
    with open_page() as page:
        yield page


def api(daemon, query=""):
    return json.loads(daemon.get(f"/api?{query}")[1])


def test_the_page_says_what_holds_and_never_keeps_a_stale_number(tmp_path, page):
    with Mosquitto(tmp_path) as broker, sending(broker):
        text = config(tmp_path, broker.url, [*SENT, "silent"]) + '[assets.monitors.slow]\nmodel = "slow.onnx"'
        with Daemon(tmp_path, text) as daemon:
            page.goto(f"http://127.0.0.1:{daemon.port}/")
            value = card(page, ODD).locator(".value")
            expect(value).to_have_text("2.5")
            expect(card(page, ODD).locator("path.line").first).to_have_attribute("d", re.compile("L"))
            expect(page.locator("article").first.locator(".alarm span")).to_have_text("<b>Too hot</b>")
            expect(page.locator("main img")).to_have_count(0)
            expect(card(page, "idle")).to_contain_text('Not running, going by "on"')
            expect(card(page, "broken")).to_contain_text('The reading of "a" is flagged bad')
            expect(card(page, "hot", "slow").locator("progress")).to_be_visible()
            page.screenshot(path=tmp_path / "light.png")

            (result,) = api(daemon, "q=HOT+sum")["monitors"]
            assert (result["state"], result["quality"], result["values"]["now"]) == ("alert", "good", 90)
            assert result["plot"]["lines"]["value"][-1] == 90 and result["plot"]["limits"] == [80]
            assert daemon.metric("plantwatch_monitor_reason", asset="broken", signal="a", link="broker") == 1

            # A result that runs out goes at once, though the daemon's last answer is recent.
            page.route(
                "**/api?*", lambda route: route.fulfill(json=api(daemon) | {"monitors": [result | {"expires_in": 0}]})
            )
            expect(card(page, "hot")).to_contain_text("no fresh result")
            expect(page.locator(".notice")).to_have_count(0)
            page.unroute_all(behavior="wait")

            daemon.process.send_signal(signal.SIGSTOP)
            expect(page.locator(".notice")).to_contain_text("No answer from plantwatch")
            expect(page.locator("article:not(.lapsed), li.good, svg, dd")).to_have_count(0)
            daemon.process.send_signal(signal.SIGCONT)
            expect(value).to_have_text("2.5")

            daemon.write(text + "\nnonsense = 1")
            broker.stop()
            expect(card(page, ODD)).to_contain_text("Source broker:")
            expect(value).to_have_text("\N{EN DASH}")
            expect(page.locator(".notice")).to_contain_text(["Source broker is down", "nonsense"])
            page.emulate_media(color_scheme="dark")
            page.screenshot(path=tmp_path / "dark.png")

            daemon.stop(signal.SIGKILL)
            expect(page).to_have_title("No answer · plantwatch")


def test_only_a_label_that_says_all_is_well_is_green(tmp_path, page):
    with Mosquitto(tmp_path) as broker, Daemon(tmp_path, config(tmp_path, broker.url, ["one"])) as daemon:
        page.goto(f"http://127.0.0.1:{daemon.port}/")
        colours = """async (labels) => {
            const { colourOf } = await import(new URL("plot.js", document.querySelector("script").src));
            return labels.map((_, label) => colourOf({ labels }, label));
        }"""
        assert page.evaluate(colours, ["normal", "abnormal"]) == ["well", "c1"]
        assert page.evaluate(colours, ["leak", "Steady"]) == ["c0", "well"]


def test_ten_thousand_assets_on_a_phone(tmp_path, page):
    names = [f"pump{n}" for n in range(9_996)] + list(SENT)
    with Mosquitto(tmp_path) as broker, sending(broker):
        text = config(tmp_path, broker.url, names)
        summing_model(tmp_path / "sum.onnx")
        with Daemon(tmp_path, text) as daemon:
            wait_for(lambda: api(daemon, "limit=0")["counts"]["good"])
            assert len(daemon.get("/api")[1]) < 100_000
            page.set_viewport_size({"width": 360, "height": 740})
            page.goto(f"http://127.0.0.1:{daemon.port}/")
            expect(page.locator("article")).to_have_count(24)
            expect(page.locator("article .names").first).to_have_text("hot sum")
            page.screenshot(path=tmp_path / "phone.png")
            page.get_by_role("link", name="Next").click()
            expect(page.locator(".range")).to_contain_text("25\N{EN DASH}48 of 10,000")
            page.get_by_role("searchbox").fill("PUMP9876")
            expect(page.locator("article .names")).to_have_text(["pump9876 sum"])
            page.get_by_role("searchbox").fill("")
            page.get_by_role("link", name="Data good").click()
            expect(page.locator("article .names")).to_have_text([f"{ODD} sum"])
            page.get_by_text("Details").click()
            with page.expect_response("**/api?*"):
                assert page.evaluate("document.documentElement.scrollWidth") == 360
            expect(page.locator("dl")).to_be_visible()

            for query in "limit=201", "offset=-1", "offset=x", "state=god", "lmit=1", "q=" + "a+" * 11:
                status, text = daemon.get(f"/api?{query}")
                assert status == 400 and json.loads(text)["error"], query
            for path in "/", "/api", "/metrics", "/readyz":
                connection = http.client.HTTPConnection("127.0.0.1", daemon.port)
                connection.request("GET", path, headers={"Host": f"rebound.example:{daemon.port}"})
                assert connection.getresponse().status == 421
            assert page.request.post(f"http://127.0.0.1:{daemon.port}/api").status == 405
            assert "default-src 'none'" in page.request.get(page.url).headers["content-security-policy"]


@pytest.mark.parametrize(
    ("host", "bound", "answered"),
    [
        *((host, "127.0.0.1", True) for host in ("localhost:9469", "LOCALHOST.", "127.0.0.1:1", "[::1]:9469", "box:1")),
        ("host.docker.internal:9469", "127.0.0.1", True),
        *((host, "::1", False) for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:9469", "")),
        ("plantwatch:9469", "0.0.0.0", True),
        ("plantwatch-0.plantwatch.plant.svc", "10.1.2.3", True),
    ],
)
def test_a_loopback_listener_answers_only_to_its_own_names(host, bound, answered):
    assert accepts(host, "box", [bound]) == answered


def test_every_reason_has_words():
    for reason in list(Reason)[1:]:
        assert "{" not in why(reason, None) and why(reason, "{x}").endswith(".")
