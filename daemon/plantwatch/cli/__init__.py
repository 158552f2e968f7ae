"""The `plantwatch` command. A subcommand's module is imported only when it is called, so `--help` answers at once."""

import gc
import io
import os
import pkgutil
import sys
from typing import Any

from plantwatch.values.errors import UserError, suggest

COMMANDS = {
    "demo": ("plantwatch_sims.demo:demo_command", "Run a simulated plant, a broker and the daemon on this machine"),
    "pull": ("plantwatch_export.pull.command:pull_command", "Write the history of a config's OPC UA signals to a file"),
    "inspect": ("plantwatch_export.inspect:inspect_command", "Show what is in a history file or bundle"),
    "train": ("plantwatch_export.training.command:train_command", "Fit a model from a recipe and judge it"),
    "wrap": ("plantwatch_export.wrap.command:wrap_command", "Make a bundle of an ONNX model from another tool"),
    "replay": ("plantwatch_export.replay:replay_command", "Play history or a recording through a config or model"),
    "compare": ("plantwatch_export.compare.command:compare_command", "Tell whether a new model is safe to swap in"),
    "browse": ("plantwatch.cli.browse:browse_command", "List a server's or broker's tags, ready to paste"),
    "cert": ("plantwatch.cli.cert:app", "Make our OPC UA certificate, or show and trust a server's"),
    "check": ("plantwatch.cli.check:check_command", "Validate a config; with --connect, show live values"),
    "seed": ("plantwatch_export.seed.command:seed_command", "Fill a config's windows from a history file"),
    "run": ("plantwatch.cli.run:run_command", "Run the daemon"),
    "swap": ("plantwatch.cli.swap:swap_command", "Replace a config's model with a new bundle, or go back"),
    "lab": ("plantwatch.cli.lab:app", "Add, withdraw or list lab results"),
    "dashboards": ("plantwatch_export.dashboards:dashboards_command", "Write Grafana and Prometheus files"),
    "reshard": ("plantwatch.cli.reshard:reshard_command", "Move assets' state when the shard count changes"),
    "simulate": ("plantwatch_sims.simulate:simulate_command", "Play a simulator or history onto MQTT and OPC UA"),
}
EXTRAS = dict.fromkeys(["joblib", "matplotlib", "numba", "scipy", "sklearn"], "train")
EXTRAS |= {"torch": "train", "dask": "dask", "distributed": "dask", "iotcore": "demo"}


def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a tag's name may hold what the terminal cannot show
    try:
        if name in ("--help", "-h", "help"):
            print(_help())
        elif name == "--version":
            from importlib.metadata import version

            print("plantwatch", version("plantwatch"))
        elif name in COMMANDS:
            if name != "train":  # elsewhere the products are small, and idle threads that spin would double the CPU
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            # At the usual 700, collecting takes half the time of many runs or assets. And `check` needs all that it
            # builds until its end, so looking at older objects again would find nothing.
            gc.set_threshold(20_000, 1_000 if name == "check" else 10)
            load_command(name)(rest, prog_name=f"plantwatch {name}", help_option_names=["-h", "--help"])
        else:
            raise UserError(f'unknown command "{name}"; {suggest(name, COMMANDS)}')
    except UserError as error:
        sys.exit(str(error))
    except ModuleNotFoundError as error:
        if (extra := EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        sys.exit(f'plantwatch {name} needs the [{extra}] extra; run: pip install "plantwatch[{extra}]"')


def load_command(name: str) -> Any:
    import typer

    app = target = pkgutil.resolve_name(COMMANDS[name][0])
    if not isinstance(target, typer.Typer):
        app = typer.Typer(add_completion=False)
        app.command()(target)
    return typer.main.get_command(app)


def _help() -> str:
    lines = "\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"Usage: plantwatch COMMAND ...\n\n{lines}\n\n`plantwatch COMMAND --help` gives a command's options."
