"""The manual says what the code does: the tutorial is run, and examples, references and links are checked."""

import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import fields, replace

from plantwatch.cli import COMMANDS, load_command
from plantwatch.config.tasks import Tasks
from plantwatch.connectors import SINKS, SOURCES
from plantwatch.engine.quality import Reason
from plantwatch.engine.results import Payload
from plantwatch.engine.settings import Signal
from plantwatch.monitors.bundle import Manifest
from plantwatch.monitors.calculators import CALCULATORS
from plantwatch.runtime.setup import Config, Setup
from plantwatch.values.settings import convert
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.profile import TagProfile
from plantwatch_export.learners import LEARNERS
from plantwatch_export.learners.recipes import load_recipe
from plantwatch_export.networks import NETWORKS, network_type
from plantwatch_export.recipes.recipe import Recipe
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.docs import FENCE, PAGES, ROOT, anchors, blocks, listed, prose, spans, text
from tests.support.mosquitto import Mosquitto

BUNDLES = ROOT / "sims/plantwatch_sims/bundles"
BROKER = "mqtt://127.0.0.1:1883"
SAYS = {"train": "Learnt what is normal", "replay": "would have fired", "check": "is valid"}
every_page = pytest.mark.parametrize("page", PAGES)


def test_the_tutorial(tmp_path, monkeypatch):
    """Its blocks in order, with free ports for the broker and the page, and on a third of the export."""
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "plant.toml"
    with Mosquitto(tmp_path) as broker, ExitStack() as running:
        for language, body in FENCE.findall(text("tutorial").replace(BROKER, broker.url)):
            if language == "toml" and "task" in tomllib.loads(body):
                assert load_recipe("recipe.toml").task == "health"  # the starter, which this replaces
                (tmp_path / "recipe.toml").write_text(body)
            elif language == "toml":
                config.write_text(config.read_text().replace(BROKER, broker.url) + body)
                assert re.findall(r'"(mqtt:.*)"', config.read_text()) == [broker.url] * 2
            for _, *arguments in map(shlex.split, body.splitlines() if language == "sh" else ()):
                if arguments == ["run", "plant.toml"]:
                    daemon = running.enter_context(Daemon(tmp_path, config.read_text()))
                elif "--mqtt" in arguments:
                    plant = running.enter_context(subprocess.Popen([sys.executable, "-m", "plantwatch", *arguments]))
                    running.callback(plant.kill)
                    wait_for(broker.subscribe("plant/#").payloads, 90)
                else:
                    assert re.search(SAYS.get(arguments[0], ""), plantwatch(*arguments).stdout)
                    if arguments[0] == "simulate":
                        pd.read_parquet("pump.parquet")[:90_000].to_parquet("pump.parquet")

        heard = broker.subscribe("plantwatch/unit1/health")
        wait_for(lambda: any(each["values"].get("label") == "normal" for each in heard.results()), 90)
        assert daemon.metric("plantwatch_label", label="normal") == 1
        plant.kill()
        wait_for(lambda: json.loads(daemon.get("/api")[1])["monitors"][0]["reason"] == "stale")


@pytest.mark.parametrize("page", ["reactor", "forecast", "pump", "heat-exchanger", "fly-ash", "cooling-water"])
def test_the_commands_that_try_a_method(page, tmp_path):
    """On a fifth of the simulator's history, and for two epochs."""
    (tmp_path / "plant.toml").write_text("".join(blocks(page, "toml")[:1]))
    said = {}
    for line in blocks(page, "sh")[0].splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        said[command] = plantwatch(command, *arguments, cwd=tmp_path).stdout
        for path in (tmp_path / each for each in re.findall("Wrote (.*)", said[command]) if command == "simulate"):
            if path.suffix == ".parquet":
                (frame := pd.read_parquet(path))[: len(frame) // 5].to_parquet(path)
            elif path.suffix == ".toml":
                path.write_text("epochs = 2\n" + re.sub(r"(?m)^epochs = .*", "", path.read_text()))
    assert re.search(r"Wrote \S+onnx and", said["train"])
    assert float(re.search(r" good .* ([\d.]+)%", said["replay"])[1]) > 50


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    time = pd.date_range("2026-02-20", periods=300, freq="1h")
    load = np.sin(np.arange(300) / 5)
    pd.DataFrame({"Zeit": time, "load": load, "NOX": 60 + 9 * load}).to_csv("export.csv", sep=";", index=False)
    exec(blocks("python", "python")[0], names := {})
    assert names["estimates"].iloc[-1] == pytest.approx(60 + 9 * load[-1], abs=0.5)


def keys(*tables):
    return {field.encode_name for table in tables for field in fields(table)}


def named(module, *names):
    return [pkgutil.resolve_name(f"plantwatch{module}:{name}") for name in names]


def links(kind):
    return [pkgutil.resolve_name(registry[kind]) for registry in (SOURCES, SINKS) if kind in registry]


def recipe(task):
    return pkgutil.resolve_name(LEARNERS[task]).recipe_type


def merged(table, more):
    both = {key: merged(table[key], each) for key, each in more.items() if isinstance(table.get(key), dict)}
    return table | more | both


@every_page
def test_toml_blocks_are_configs_or_recipes(page, tmp_path):
    """A block without `task` or `[[assets]]` is a fragment, which continues the page's examples so far."""
    shutil.copytree(BUNDLES, tmp_path, dirs_exist_ok=True)
    task = next(iter(re.findall(r'task = "(\w+)"', text(page))), "classify")
    config, trained = {}, {"task": task, "period": "1s", "window": 15}
    for block in blocks(page, "toml"):
        table = tomllib.loads(block)
        if whole := isinstance(table.get("assets"), list):
            config, table = {}, table | {"assets": table["assets"][0]}
        if table.keys() <= keys(Config):
            check_config(config := merged(config, table), tmp_path, whole)
        elif table.keys() == {"alerts"}:
            model = "health.onnx" if task == "health" else "reactor.onnx"
            check_config({"assets": {"monitors": {"any": {"model": model, **table}}}}, tmp_path, False)
        elif all(isinstance(each, dict) and "source" in each for each in table.values()):
            convert(table, dict[str, Signal])
        else:
            load_recipe(trained := table if "task" in table else merged(trained, table))


def check_config(table, folder, whole):
    """Monitors are wired too, if their models are among the shipped ones. A fragment is lent the signals it lacks."""
    config = convert(table | {"assets": [{"names": ["unit1"]} | table.get("assets", {})]}, Config, folder=folder)
    (block,), tasks = config.assets, Tasks()
    for signal in block.signals.values():
        if signal.source and (whole or signal.source in config.sources):
            config.sources[signal.source].check_signal(signal)
    models = [each for each in block.monitors.values() if each.model]
    if block.monitors and all(each.model.exists() for each in models):
        lent = {each.name: Signal() for model in models if not whole for each in tasks(model, {}).inputs}
        Setup(folder, config, None, [replace(block, signals=lent | block.signals)], [""], tasks).plan(from_file=True)


def flags(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag.startswith("--")}


@every_page
def test_commands_and_their_options_exist(page):
    lines = [line for _, body in FENCE.findall(text(page)) for line in body.replace("\\\n", "").splitlines()]
    lines += [" ".join(each.split()) for each in spans(prose(page))]
    for line in lines:
        if re.match(r"plantwatch (?!journal \d)[a-z]", line):
            _, name, *rest = shlex.split(line, comments=True)
            command = load_command(name)
            if rest and hasattr(command, "commands"):
                command = command.commands[rest[0]]
            assert set(re.findall(r"(?<!\w)--[\w-]+", " ".join(rest))) <= flags(command) | {"--help"}, line


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_manual(name):
    command = load_command(name)
    options = [option for each in getattr(command, "commands", {"": command}).values() for option in each.params]
    taken = {each.opts[0] for each in options if each.opts[0].startswith("--") and not each.hidden}
    pages = "".join(text(page) for page in PAGES if f"plantwatch {name}" in text(page))
    reading = {f"--{key.replace('_', '-')}" for key in keys(ReadOptions)}
    assert pages
    assert taken - reading - set(re.findall(r"--[\w-]+", pages)) == set()


# A page -> the tables of settings that it is the reference for, and those whose keys it may leave to another page.
REFERENCES = {
    "config": lambda: (
        named(".runtime.setup", "Config", "Http", "Recording", "SourceSettings", "Assets")
        + named(".engine.settings", "Signal", "Monitor", "RunWhen", "Alert"),
        [],
    ),
    "mqtt": lambda: (links("mqtt"), [Signal, *named(".connectors.source", "SourceSettings")]),
    "sparkplug": lambda: (links("sparkplug"), [Signal, *links("mqtt")]),
    "opcua": lambda: (links("opcua"), named(".connectors.source", "SourceSettings")),
    "lab": lambda: (links("lab"), [Signal, *links("mqtt")]),
    "heat-exchanger": lambda: (named(".monitors.calculators.exchanger.parameters", "Parameters", "Fluid", "Clean"), []),
    "cooling-water": lambda: (named(".monitors.calculators.water.task", "Parameters"), []),
    "history": lambda: ([ReadOptions, TagProfile], [recipe("soft_sensor"), Signal]),
    "recipe": lambda: (named("_export.recipes.recipe", "Recipe", "Split", "Select", "LeaveOut"), [ReadOptions]),
    "reactor": lambda: ([recipe("classify"), *named(".monitors.tasks.classify", "Parameters")], [Recipe]),
    "forecast": lambda: ([recipe("forecast"), *named(".monitors.calculators.calendar", "Parameters")], [Recipe]),
    "health": lambda: ([recipe("health"), *named(".monitors.tasks.health", "Parameters", "Baseline")], [Recipe]),
    "pump": lambda: (
        [recipe("regimes"), *named(".monitors.tasks.regimes", "Parameters", "Baseline")],
        [recipe("classify")],
    ),
    "fly-ash": lambda: ([recipe("soft_sensor"), *named(".monitors.calculators.carbon_loss", "Parameters")], [Recipe]),
    "bundles": lambda: ([Manifest], []),
    "results": lambda: ([Payload], []),
}


def words(page):
    return set(re.findall(r"\w+", " ".join(spans(prose(page)))))


@pytest.mark.parametrize("page", REFERENCES)
def test_references_list_exactly_the_keys(page):
    own, elsewhere = REFERENCES[page]()
    assert keys(*own) - keys(*elsewhere) - words(page) == set()
    heading = r"(?i).*key.*|parameter|.* entry" + "|option" * (page == "history")
    assert set(listed(page, heading)) - keys(*own, *elsewhere) == set()


def test_every_network_and_calculator_is_in_the_manual():
    known = set().union(*map(words, PAGES))
    assert {*NETWORKS, *CALCULATORS, *keys(*(network_type(each).Options for each in NETWORKS))} - known == set()


def test_reasons_are_listed_in_their_order_and_with_their_quality():
    rows = re.findall(r"^\| (`.*`) \| (bad|uncertain) \|", text("results"), re.MULTILINE)
    said = [(name, quality) for names, quality in rows for name in spans(names)]
    assert said == [(each.text, each.quality) for each in sorted(Reason, reverse=True) if each]
    assert json.loads(blocks("results", "json")[0]).keys() == keys(Payload) - {"progress"}


def test_metrics_are_those_of_the_code():
    source = "".join(each.read_text(encoding="utf-8") for each in (ROOT / "daemon").rglob("*.py"))
    metrics = set(re.findall(r'"(plantwatch_\w+)"', source))
    assert set(listed("results", "Metric")) == metrics
    for page in PAGES:
        assert {each for each in spans(prose(page)) if re.fullmatch(r"plantwatch_\w+", each)} - metrics <= {
            "plantwatch_export",
            "plantwatch_sims",
        }


@every_page
def test_links_resolve(page):
    for link in re.findall(r"\]\(((?!https?:)[^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    for module in re.findall(r"python -m (tests[\w.]+)", text(page)):
        assert any((ROOT / (module.replace(".", "/") + end)).exists() for end in (".py", "/__main__.py")), module
    assert page == "README" or f"(docs/{page}.md)" in text("README")
