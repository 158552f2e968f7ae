"""Lay the files out as Grafana and Prometheus expect them, and replace only files that are ours."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically
from plantwatch.values.progress import progress_bar
from plantwatch_export.dashboards.boards import make_dashboards
from plantwatch_export.dashboards.panels import DATASOURCE, FOLDER
from plantwatch_export.dashboards.promql import JOB
from plantwatch_export.dashboards.rule_files import INTERVAL, grafana_rules, prometheus_rules
from plantwatch_export.dashboards.rules import make_rules

NOTE = "Written by `plantwatch dashboards`, which replaces this file."
BOARDS = "dashboards/plantwatch"
ALERTING = "grafana/alerting/plantwatch.yaml"


def dashboards_command(
    config: Annotated[Path, typer.Argument(help="The config file.")],
    out: Annotated[Path, typer.Option(help="The folder to write grafana/ and prometheus/ in.")],
    target: Annotated[
        list[str] | None, typer.Option(help="Where Prometheus finds the daemon; once per shard. Default: http.listen.")
    ] = None,
    prometheus: Annotated[str, typer.Option(help="Where Grafana finds Prometheus.")] = "http://127.0.0.1:9090",
    page: Annotated[
        str | None, typer.Option(help="Where people reach the status page, for links. Default: the target.")
    ] = None,
    provisioning: Annotated[str, typer.Option(help="Where Grafana will see grafana/.")] = "/etc/grafana/provisioning",
) -> None:
    """Write dashboards and alert rules for Grafana and Prometheus."""
    with progress_bar("loading the config"):
        setup = Setup.load(config)
    targets = target or [re.sub(r"^(0\.0\.0\.0|\[::\]):", "localhost:", setup.config.http.listen)]
    for each in targets:
        if not re.fullmatch(r"[^\s/]+:\d+", each):
            raise UserError(f'--target: "{each}" is not a host and port, like "edge1:9469"')
    if not re.match(r"https?://\S+$", prometheus):
        raise UserError(f'--prometheus: "{prometheus}" is not a URL, like "http://127.0.0.1:9090"')
    if page and not re.fullmatch(r"https?://[^\s{}?#]+", page):
        raise UserError(f'--page: "{page}" is not a URL, like "http://edge1:9469"')

    with progress_bar("making the dashboards"):
        batches = [part for batch in setup.plan().published for part in batch.by_task()]  # limits go by task
        rules = make_rules(page)
        boards = list(make_dashboards(setup.config, batches, rules))
    source = DATASOURCE | {
        "name": "plantwatch",
        "access": "proxy",
        "url": prometheus,
        "jsonData": {"timeInterval": INTERVAL},
    }
    provider = {"name": "plantwatch", "type": "file", "folder": FOLDER, "options": {"path": f"{provisioning}/{BOARDS}"}}
    earlier = set(re.findall(r"\buid: (plantwatch-\w+)", _read(out / ALERTING)))
    tables = {
        "prometheus/prometheus.yml": {
            "rule_files": ["plantwatch.rules.yml"],
            "scrape_configs": [
                {"job_name": JOB, "scrape_interval": INTERVAL, "static_configs": [{"targets": targets}]}
            ],
        },
        "prometheus/plantwatch.rules.yml": prometheus_rules(rules),
        "grafana/datasources/plantwatch.yaml": {"apiVersion": 1, "datasources": [source]},
        "grafana/dashboards/plantwatch.yaml": {"apiVersion": 1, "providers": [provider]},
        ALERTING: grafana_rules(rules, earlier),
    }
    folder = out / "grafana" / BOARDS
    with progress_bar("writing the files"):
        files = {out / name: f"# {NOTE}\n{_yaml(table)}" for name, table in tables.items()}
        for board in boards:
            files[folder / f"{board['uid']}.json"] = json.dumps({"description": NOTE} | board, indent=1) + "\n"
        _replace(files, folder)
    print(f"Wrote {len(boards)} dashboards and {len(rules)} alert rules.")
    print(f"Prometheus  --config.file={out / 'prometheus/prometheus.yml'}")
    print(f"Grafana     copy or mount {out / 'grafana'} at {provisioning}, and restart it")


def _replace(files: dict[Path, str], boards: Path) -> None:
    for path in files:
        if (old := _read(path)) and NOTE not in old:
            raise UserError(f"{path}: this command did not write it, so nothing was changed; choose another --out")
    for path, text in files.items():
        with at(path), write_atomically(path) as file:
            file.write(text.encode())
    for path in boards.glob("plantwatch-*.json"):
        if path not in files and NOTE in _read(path):
            path.unlink()


def _read(path: Path) -> str:
    with at(path):
        return path.read_text("utf-8", "replace") if path.exists() else ""


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _yaml(table: object) -> str:
    return yaml.dump(table, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
