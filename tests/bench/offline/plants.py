"""A config with its history, for each task and calculator."""

from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from plantwatch_sims import boiler, exchanger, pump, pwr, tower
from tests.support.models import summing_model

BUNDLES = Path(str(files("plantwatch_sims"))) / "bundles"
EVENTS = [*pwr.NORMAL, *pwr.ACCIDENTS]
CONFIG = """
sources.plant = {{ kind = "mqtt", url = "mqtt://127.0.0.1:1" }}  # never dialled
sources.lab = {{ kind = "lab" }}
[[assets]]
names = {assets}
[assets.monitors.watch]
{monitor}
[assets.signals]
{signals}
"""
EXCHANGER = """calculator = "heat_exchanger"
period = "{period}"
[assets.monitors.watch.parameters]
hot = "water"
cold = "water"
area = 25
clean = {{ ua = 50, hot_flow = 10, cold_flow = 20 }}
fouling_limit = 0.2"""


@dataclass
class Plant:
    """`frame` has `time`, perhaps `run`, and a column for each signal, or for each `asset.signal`."""

    frame: pd.DataFrame
    units: dict  # by signal
    monitor: Path | str  # a bundle, or the keys of a calculator
    assets: list = field(default_factory=lambda: ["unit"])
    lab: pd.DataFrame | None = None  # of the signal `carbon`

    def write(self, folder):
        """The config, and the history as CSV and as Parquet."""
        self.frame.to_parquet(folder / "history.parquet", index=False)
        write_csv(self.frame, folder / "history.csv")
        signals = [
            f'{name} = {{ source = "plant", topic = "{{asset}}/{name}"' + (f', unit = "{unit}" }}' if unit else " }")
            for name, unit in self.units.items()
        ]
        if self.lab is not None:
            self.lab.to_csv(folder / "lab.csv", index=False)
            signals.append('carbon = { source = "lab", unit = "%" }')
        monitor = f'model = "{self.monitor}"' if isinstance(self.monitor, Path) else self.monitor
        config = CONFIG.format(assets=self.assets, monitor=monitor, signals="\n".join(signals))
        (folder / "plant.toml").write_text(config)


def write_csv(frame, path):
    table = pa.Table.from_pandas(frame.round(dict.fromkeys(frame.select_dtypes(float), 4)), preserve_index=False)
    pyarrow.csv.write_csv(table.set_column(0, "time", table["time"].cast(pa.timestamp("s", "UTC"))), path)
    return path


def waves(rows, tags):
    """Slow waves and noise, a row a second."""
    second, random = np.arange(rows), np.random.default_rng(0)
    columns = {
        tag: 50 + 10 * np.sin(second / (200 + 37 * (number % 7))) + random.normal(size=rows)
        for number, tag in enumerate(tags)
    }
    return pd.DataFrame({"time": pd.date_range("2026-01-01", periods=rows, freq="s", tz="UTC"), **columns})


def tags(count):
    return [f"tag{number}" for number in range(count)]


def _of(simulator, frame, monitor, **more):
    units = {name: unit for name, unit in simulator.UNITS.items() if name != "carbon"}
    return Plant(frame[["time", *units]], units, monitor, **more)


def labels(folder):
    return _of(pwr, pwr.simulate(EVENTS * 8), BUNDLES / "reactor.onnx")


def labels_that_change(folder):
    return _of(pwr, pwr.simulate(EVENTS * 40, seconds=120, onset=(40, 80)), BUNDLES / "reactor.onnx")


def labels_with_a_sticking_sensor(folder):
    frame = pwr.simulate(["steady"] * 80)
    stuck = np.arange(len(frame)) % 100 >= 50
    frame.loc[stuck, "pressure"] = frame["pressure"].where(~stuck).ffill()
    return _of(pwr, frame, BUNDLES / "reactor.onnx")


def runs_of_60_rows(folder):
    return _runs(500, 60)


def runs_of_300_rows(folder):
    return _runs(150, 300)


def _runs(count, rows):
    frame = pwr.simulate((EVENTS * count)[:count], seconds=rows, onset=(rows // 3, 2 * rows // 3))
    frame["run"] = "run" + (frame.index // rows).astype(str)
    return Plant(frame[["time", "run", *pwr.UNITS]], pwr.UNITS, BUNDLES / "reactor.onnx", list(frame["run"].unique()))


def five_labels(folder):
    frame = tower.simulate(4 * 365, 1).ffill().dropna()
    return _of(tower, frame, BUNDLES / "cooling-water.onnx")


def forecast(folder):
    return _of(pwr, pwr.simulate(EVENTS), BUNDLES / "reactor-forecast.onnx")


def _boiler_ridge(folder, recipe):
    """The cheapest of trained models, beside which the task's own cost shows."""
    from plantwatch_export import train

    inputs = [name for name in boiler.UNITS if name != "carbon"]
    recipe = recipe | {"period": "1min", "window": 30, "inputs": inputs, "network": "ridge"}
    run = boiler.simulate(30, 2)
    lab = boiler.lab_results(run, 2) if "target" in recipe else None
    (folder / "ridge.onnx").write_bytes(train(recipe, history=run[["time", *inputs]], lab=lab).data)
    return folder / "ridge.onnx"


def linear_forecast(folder):
    model = _boiler_ridge(folder, {"task": "forecast", "outputs": ["nox"], "horizon": 10})
    return _of(boiler, boiler.simulate(60, 1), model)


def regimes(folder):
    return _of(pump, pump.simulate(20_000, seed=1), BUNDLES / "pump.onnx")


def health(folder):
    from plantwatch_export import train

    recipe = {"task": "health", "period": "1s", "inputs": list(pump.UNITS), "network": "linear"}
    (folder / "health.onnx").write_bytes(train(recipe, history=pump.simulate(20_000, seed=1)).data)
    return _of(pump, pump.simulate(100_000, seed=2), folder / "health.onnx")


def soft_sensor(folder, days=60):
    frame = boiler.simulate(days, 1)
    return _of(boiler, frame, BUNDLES / "fly-ash.onnx", lab=boiler.lab_results(frame, 1))


def linear_soft_sensor(folder):
    return replace(soft_sensor(folder), monitor=_boiler_ridge(folder, {"task": "soft_sensor", "target": "carbon"}))


def linear(folder, rows=200_000, columns=20):
    model = summing_model(folder / "linear.onnx", tags(columns), 15)
    return Plant(waves(rows, tags(columns)), dict.fromkeys(tags(columns)), model)


def linear_fleet(folder, assets=100, rows=2000):
    """Its headings carry units, and so are not the signals' exact names."""
    names = [f"pump{number}" for number in range(assets)]
    frame = waves(rows, [f"{name}.{tag} [bar]" for name in names for tag in tags(10)])
    return Plant(frame, dict.fromkeys(tags(10)), summing_model(folder / "linear.onnx", tags(10), 15), names)


def heat_exchanger(folder):
    return _of(exchanger, exchanger.simulate(60, 1), EXCHANGER.format(period="1min"))


def heat_exchanger_fleet(folder, assets=100):
    one = exchanger.simulate(60, 1).set_index("time")[list(exchanger.UNITS)].resample("1h").mean()
    names, random = [f"cooler{number}" for number in range(assets)], np.random.default_rng(0)
    frame = pd.concat([(one + random.normal(0, 0.02, one.shape)).add_prefix(f"{name}.") for name in names], axis=1)
    return Plant(frame.copy().reset_index(), exchanger.UNITS, EXCHANGER.format(period="1h"), names)


def cooling_water(folder):
    monitor = 'calculator = "cooling_water"\nperiod = "1h"\ninputs = { temperature = "outlet_temperature" }'
    return _of(tower, tower.simulate(8 * 365, 1, "2018-01-01").ffill().dropna(), monitor)


def carbon_loss(folder):
    frame = boiler.simulate(120, 1)
    units = {name: boiler.UNITS[name] for name in ("carbon", "coal_ash", "coal_flow", "heating_value")}
    frame = frame.assign(carbon=frame["true_carbon"])[["time", *units]]
    return Plant(frame, units, 'calculator = "carbon_loss"\nperiod = "1min"')


def calendar(folder):
    monitor = 'calculator = "calendar"\nperiod = "1s"\nparameters = { timezone = "Europe/Berlin" }'
    return Plant(waves(300_000, ["follows"]), {"follows": None}, monitor)


PLANTS = (
    *(labels, labels_that_change, labels_with_a_sticking_sensor, runs_of_60_rows, runs_of_300_rows, five_labels),
    *(forecast, linear_forecast, regimes, health, soft_sensor, linear_soft_sensor, linear, linear_fleet),
    *(heat_exchanger, heat_exchanger_fleet, cooling_water, carbon_loss, calendar),
)
