"""The generated files: against Grafana's schemas, and in a real Prometheus that scrapes the demo."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import common, dashboard, expr
from grafana_foundation_sdk.models import prometheus as prometheus_models
from playwright.sync_api import expect

import plantwatch_sims
from plantwatch.values.errors import UserError
from plantwatch_export.dashboards import dashboards_command
from tests.support import free_port, plantwatch, wait_for
from tests.support.browser import card, open_page
from tests.support.models import summing_model
from tests.support.prometheus import prometheus

DEMO = Path(plantwatch_sims.__file__).with_name("demo.toml")
DEPLOY = Path(__file__).parents[3] / "deploy"
RELEASED = Path(__file__).parents[2] / "released/grafana-0.1.0/demo"
OPTIONS = "--target plantwatch:9469 --prometheus http://prometheus:9090 --page http://localhost:9469"


def boards(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("grafana/dashboards/plantwatch/*.json"))]


def alerting(folder):
    return yaml.safe_load((folder / "grafana/alerting/plantwatch.yaml").read_text())


def test_deploy_holds_the_current_set(tmp_path):
    def contents(folder):
        paths = (path for part in ("grafana", "prometheus") for path in (folder / part).rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_text() for path in paths}

    plantwatch("dashboards", DEMO, "--out", tmp_path, *OPTIONS.split())
    renew = f"rm -r deploy/grafana && plantwatch dashboards sims/plantwatch_sims/demo.toml --out deploy {OPTIONS}"
    current = contents(tmp_path) == contents(DEPLOY)
    assert current, f"run: {renew}"


def assert_kept(ours, model, place=""):
    """Grafana's models drop the keys that they do not know."""
    if isinstance(ours, dict | list):
        for key, each in ours.items() if isinstance(ours, dict) else enumerate(ours):
            assert isinstance(ours, list) or key in model, f"{place}.{key}"
            assert_kept(each, model[key], f"{place}.{key}")
    else:
        assert ours == model, place


def through(model, data):
    return json.loads(JSONEncoder().encode(model.from_json(data)))


def test_dashboards_fit_grafanas_schemas():
    register_default_plugins()
    found = boards(DEPLOY)
    assert len({each["uid"] for each in found}) == len({each["title"] for each in found}) == len(found) > 2
    for board in found:
        assert_kept(board, through(dashboard.Dashboard, board), board["title"])
        assert len(board["uid"]) <= 40
        for panel in (each for each in board["panels"] if each["type"] == "timeseries"):
            common.GraphThresholdsStyleMode(panel["fieldConfig"]["defaults"]["custom"]["thresholdsStyle"]["mode"])
            common.LegendDisplayMode(panel["options"]["legend"]["displayMode"])
            for each in (each for override in panel["fieldConfig"]["overrides"] for each in override["properties"]):
                if (key := each["id"].removeprefix("custom.")) != each["id"]:
                    assert key in through(common.GraphFieldConfig, {key: each["value"]})
    for model, wrong in (
        (dashboard.Panel, {"type": "stat", "options": {"colourMode": "value"}}),
        (dashboard.Dashboard, {"titel": ""}),
    ):
        with pytest.raises(AssertionError):
            assert_kept(wrong, through(model, wrong))


def test_grafanas_rules_have_what_provisioning_requires():
    (group,) = alerting(DEPLOY)["groups"]
    rules, source = group["rules"], yaml.safe_load((DEPLOY / "grafana/datasources/plantwatch.yaml").read_text())
    assert group["name"] and group["folder"] and int(group["interval"].removesuffix("s")) % 10 == 0
    assert len({rule["uid"] for rule in rules}) == len({rule["title"] for rule in rules}) == len(rules)
    for rule in rules:
        query, condition = rule["data"]
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"]) and 0 < len(rule["title"]) <= 190 and rule["for"]
        assert query["relativeTimeRange"]["from"] > query["relativeTimeRange"]["to"]
        assert query["datasourceUid"] == source["datasources"][0]["uid"]
        assert (rule["condition"], condition["model"]["expression"]) == (condition["refId"], query["refId"])
        assert_kept(query["model"], through(prometheus_models.Dataquery, query["model"]))
        assert_kept(condition["model"], through(expr.TypeThreshold, condition["model"]))


@pytest.mark.parametrize("monitor", ["Температура подшипника насоса " * 4, "x" + "泵" * 70], ids=["russian", "chinese"])
def test_a_rules_title_fits_grafanas_190_bytes(tmp_path, monitor):
    summing_model(tmp_path / "m.onnx")
    table = '{ model = "m.onnx", alerts = [{ output = "now", above = 1 }, { output = "now", above = 2 }] }'
    config = tmp_path / "plant.toml"
    config.write_text(f'[[assets]]\nnames = ["x"]\nsignals.a = {{}}\nmonitors."{monitor.strip()}" = {table}')
    dashboards_command(config, tmp_path)
    titles = [rule["title"] for rule in alerting(tmp_path)["groups"][0]["rules"]]
    assert max(len(title.encode()) for title in titles) <= 190


def test_only_our_own_files_are_replaced_and_removed(tmp_path):
    def write(monitor):
        table = '{ model = "m.onnx", alerts = [{ output = "now", above = 1 }] }'
        config.write_text(f'[[assets]]\nnames = ["x"]\nsignals.a = {{}}\nmonitors.{monitor} = {table}')
        dashboards_command(config, tmp_path)

    config, mine = tmp_path / "plant.toml", tmp_path / "grafana/dashboards/plantwatch/plantwatch-mine.json"
    summing_model(tmp_path / "m.onnx")
    write("old")
    mine.write_text('{"title": "Mine"}')
    uid, path = "plantwatch-0123456789ab", tmp_path / "grafana/alerting/plantwatch.yaml"  # a rule that has gone
    path.write_text(path.read_text().replace("plantwatch-critical", uid))
    write("new")
    write("new")  # Grafana may not have read the file in between
    assert {each["title"] for each in boards(tmp_path)} == {"Fleet", "Daemon health", "Monitor new", "Mine"}
    assert alerting(tmp_path)["deleteRules"] == [{"orgId": 1, "uid": uid}]
    (tmp_path / "prometheus/prometheus.yml").write_text("global: {}")
    with pytest.raises(UserError, match="did not write it"):
        write("newer")
    assert (tmp_path / "prometheus/prometheus.yml").read_text() == "global: {}"


@pytest.fixture(scope="module")
def demo():
    """Its address and its config."""
    listen = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "plantwatch", "demo", "--listen", listen]
    command += ["--mqtt-port", str(free_port()), "--opcua-port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            config = Path(next(line for line in process.stdout if line.startswith("Config")).split()[1])
            yield listen, config, process.stdout
        finally:
            process.terminate()


def test_the_page_plots_each_kind_of_monitor(demo, tmp_path):
    listen, _, lines = demo
    with open_page() as page:
        next(line for line in lines if "label=" in line)  # the daemon is up
        page.goto(f"http://{listen}/")
        drawn = re.compile(r"^M[\d.,]+L[-\d.,LMZh]+$")
        expect(card(page, "unit1", "transient").locator("path.bar").first).to_be_visible()
        for asset, monitor, paths in ("unit1", "forecast", "band measured"), ("boiler", "fly_ash", "band lab"):
            for name in paths.split():
                expect(card(page, asset, monitor).locator(f"path.{name}")).to_have_attribute("d", drawn)
        expect(card(page, "cooler", "performance")).to_contain_text("days_to_cleaning")
        expect(card(page, "tower", "water")).to_contain_text("biocide")
        expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined|null"))
        page.screenshot(path=tmp_path / "demo.png", full_page=True)

        expect(card(page, "tower", "water").locator(".badge")).to_have_text("No alert")  # whatever its labels say
        expect(card(page, "tower", "water").locator(".signals")).to_contain_text(re.compile(r"ph.*\d.*was \d"))
        expect(card(page, "pump2", "health")).to_contain_text(re.compile("abnormal.*bearing_2"))
        expect(card(page, "pump2", "regime").get_by_role("img")).to_have_accessible_name("Plot of deviation")
        page.get_by_role("searchbox").fill("high_risk")
        expect(page.locator(".names")).to_have_text(["tower water"])

        page.goto(f"http://{listen}/?asset=boiler")
        expect(page.locator(".board path.samples")).to_have_attribute("d", re.compile("h0"))
        page.goto(f"http://{listen}/?view=events&kind=alert&asset=unit2")  # an accident that is over
        page.get_by_role("link", name="label is not steady").click()
        expect(page.locator(".facts")).to_contain_text(re.compile("after.*tube_rupture.*Driven by"))
        expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined|null"))


def test_every_query_gives_data_from_the_demo(demo, tmp_path):
    (listen, config, _), start = demo, time.time()
    dashboards_command(DEMO, tmp_path, [listen])
    for path in (tmp_path / "prometheus").iterdir():  # the same rules, in a hurry
        path.write_text(re.sub(r"for: \w+", "for: 0s", path.read_text().replace("interval: 10s", "interval: 1s")))
    with prometheus(tmp_path / "prometheus/prometheus.yml", tmp_path) as ask:

        def data(query):
            query = query.replace("$__rate_interval", "4s")
            return (ask("query_range", query=query, start=start, end=time.time(), step=1) or {}).get("result")

        def all_answer(queries):
            def answered():
                queries[:] = [query for query in queries if not data(query)]
                return not queries or time.sleep(0.5)

            wait_for(answered, 90, queries)

        wait_for(lambda: data("plantwatch_value"), 120, "the demo")
        queries = []
        for board in *boards(tmp_path), *boards(RELEASED):
            assets = []
            for variable in board["templating"]["list"]:
                selector = re.fullmatch(r"label_values\((.+), asset\)", variable["query"])[1]
                assets = sorted({each["metric"]["asset"] for each in data(selector)})
                assert assets
            targets = (target for panel in board["panels"] for target in panel.get("targets", ()))
            queries += [target["expr"].replace("$asset", "|".join(assets)) for target in targets]
        # Each alert's series, whatever their values are.
        files = (
            yaml.safe_load((each / "prometheus/plantwatch.rules.yml").read_text()) for each in (tmp_path, RELEASED)
        )
        for rule in (rule for each in files for rule in each["groups"][0]["rules"]):
            series = re.findall(r"\b(?:plantwatch_\w+|up)\b(?:\{[^}]*\})?", rule["expr"])
            queries += [each for each in series if not re.search("reason|critical|info", each)]  # it has warnings
        queries = list(dict.fromkeys(queries))
        assert len(queries) > 100
        assert any('monitor="health"' in query and "_expected" in query for query in queries)
        queries = [query.replace("_due == 1", "_due == 0") for query in queries]  # that takes days

        rare = [query for query in queries if "time_to_limit" in query or "reason, signal" in query]
        all_answer([query for query in queries if query not in rare])
        # A healthy plant has no blind monitor and no time to a limit, so give it some.
        outputs = set(re.findall(r'output="(\w+)_time_to_limit"', " ".join(rare)))
        limits = ", ".join(f"{name} = {{ above = -1e9 }}" for name in outputs)
        text = config.read_text().replace('reactor-forecast.onnx"', f'reactor-forecast.onnx"\nlimits = {{ {limits} }}')
        text = text.replace('exchanger.onnx"', 'exchanger.onnx"\nalerts = [{ output = "effectiveness", below = 0 }]')
        config.write_text(text.replace('.casing"', '.nothing"'))
        extreme = 'plantwatch_forecast_extreme{{extreme="{}"}}'.format
        all_answer([*rare, f"{extreme('max')} >= ignoring (extreme) {extreme('min')}"])

        mirrors = {rule["title"]: rule["data"][0]["model"]["expr"] for rule in alerting(tmp_path)["groups"][0]["rules"]}
        all_answer([mirrors["Monitor blind"]])
        assert ask("query", query=mirrors["Rules not running"])["result"] == []
        assert all(ask("query", query=query) for query in mirrors.values())
        assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
