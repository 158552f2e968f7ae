"""What forecasts cost on one thread: python -m tests.bench.forecast_cost

The attention network by size, a gradient step of the shared-weight LSTM, and a live tick of 200 assets.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.tasks.forecast import Forecast
from tests.support.stages import Stages

WINDOW, HORIZON, SIGNALS, ASSETS = 384, 96, 21, 200


def milliseconds(call, repeats):
    """The median CPU time."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1e3 * np.median(times[1:])


def attention():
    from plantwatch_export.fitting.export import export
    from plantwatch_export.learners.base import Named
    from plantwatch_export.networks.attention import Attention
    from plantwatch_export.networks.base import Shape

    shape = Shape(WINDOW, SIGNALS, HORIZON * SIGNALS, horizon=HORIZON, follows=tuple(range(SIGNALS)))
    manifest = Manifest(task="forecast", inputs=(Input("x"),) * SIGNALS, period=1, window=WINDOW)
    windows = np.random.default_rng(0).normal(size=(1, WINDOW, SIGNALS)).astype(np.float32)
    wide = {"width": 512, "heads": 8}
    for options in {}, wide, wide | {"patch": 1, "joint": True}:
        network = Attention(shape, Attention.Options(**options))
        network.head.reset_parameters()  # an untrained head is all zeros
        bundle = Bundle(export(Named(network, "forecast"), windows), manifest)
        print(f"attention {options or 'default'}: {milliseconds(partial(bundle.run, windows), 15):.2f} ms a forecast")


def gradient_steps():
    import torch

    from plantwatch_export.networks.swlstm import SharedWeightLstm

    def by_steps(cell, windows):
        hidden = state = windows.new_zeros(len(windows), cell.hidden_size)
        for given in torch.nn.functional.linear(windows.transpose(0, 1), cell.weight_ih_l0, cell.bias_ih_l0):
            net = torch.addmm(given, hidden, cell.weight_hh_l0.T)
            gate = net.sigmoid()
            state = torch.lerp(net.tanh(), state, gate)
            hidden = gate * state.tanh()
        return (hidden,)

    windows = torch.randn(64, 15, 7)
    for width in 32, 128, 256:
        shared, lstm, gru = (
            kind(7, width, batch_first=True) for kind in (SharedWeightLstm, torch.nn.LSTM, torch.nn.GRU)
        )
        cells = {"swlstm": shared, "swlstm as a loop": partial(by_steps, shared), "lstm": lstm, "gru": gru}
        times = {name: milliseconds(lambda f=f: f(windows)[0].sum().backward(), 40) for name, f in cells.items()}
        print(f"width {width}, ms forward and back:", ", ".join(f"{name} {each:.2f}" for name, each in times.items()))


def live():
    """Each bundle is measured in a process of its own, which holds only what the daemon imports."""
    from plantwatch_export.training.pipeline import train
    from plantwatch_sims import pwr

    history = pwr.simulate(pwr.ACCIDENTS * 2, seconds=800, onset=(300, 500))
    recipe = {"task": "forecast", "run_column": "run", "period": "1s", "window": WINDOW, "horizon": HORIZON}
    recipe |= {"inputs": list(pwr.UNITS)[:SIGNALS], "epochs": 1, "windows_per_epoch": 256, "refit": False}
    recipe["split"] = {"validation": 0.15, "test": 0}
    with tempfile.TemporaryDirectory() as folder:
        for network in "auto", "attention":
            trained = train(recipe | {"network": network}, history=history, jobs=1)
            Path(folder, "model.onnx").write_bytes(trained.data)
            print(
                trained.contest.winner.network, *(each.network for each in trained.contest.winner.made_of), flush=True
            )
            subprocess.run([sys.executable, "-m", __spec__.name, f"{folder}/model.onnx"], check=True)


def tick(path):
    bundle = Bundle.load(path)
    limits = {bundle.manifest.outputs[0]: Bounds(above=105)}
    task = Forecast(bundle, Monitor(model=path, limits=limits))
    example = np.frombuffer(bundle.manifest.example.windows, "<f4").reshape(-1, WINDOW, SIGNALS)
    windows = example[np.arange(ASSETS) % len(example)]
    assets, usable = ["asset"] * ASSETS, np.ones((1, ASSETS), bool)
    ours = milliseconds(partial(Stages(task, assets).run, [0], windows[None], usable), 15)
    peak = next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def bare(size):
        return [session.run(None, {"windows": windows[at : at + size]}) for at in range(0, ASSETS, size)]

    best = min(milliseconds(partial(bare, size), 7) for size in (1, 4, 20, 64, ASSETS))
    print(
        f"    {ASSETS} assets: {ours:.0f} ms a tick, peak {int(peak) >> 10} MB; onnxruntime at its best {best:.0f} ms"
    )


def main():
    attention()
    gradient_steps()
    live()


if __name__ == "__main__":
    tick(Path(sys.argv[1])) if sys.argv[1:] else main()
