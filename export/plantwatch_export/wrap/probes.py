"""Windows on which to try a model whose training data we have not seen."""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.values.errors import UserError
from plantwatch_export.wrap.graph import Graph, attributes_of, run_one_by_one

Windows = NDArray[np.float32]  # [n, window, inputs]
_MOST_PROBES = 300
_MOST_VALUES = 2**20


def make_probes(graph: Graph, window: int, inputs: int) -> Windows:
    """Values near 1 first, then of every size, and around the means of a scaler if the graph has one."""
    random = np.random.default_rng(0)
    count = int(np.clip(_MOST_VALUES // (window * inputs), 3, _MOST_PROBES))
    shape = count, window, inputs
    probes = random.normal(size=shape) * 10 ** random.uniform(-1, 4, (count, 1, 1))
    probes[::2] = np.abs(probes[::2])
    for node in graph.proto.node:
        scaler = attributes_of(node) if node.op_type == "Scaler" else {}
        if len(scaler.get("offset", ())) == len(scaler.get("scale", ())) == inputs and all(scaler["scale"]):
            probes[::3] = scaler["offset"] + random.normal(size=shape)[::3] / scaler["scale"]
    probes[:3] = random.uniform(0.5, 1.5, shape)[:3]
    return probes.astype(np.float32)


class Trial:
    """A graph that gives each window a result of its own, and those results for the probes that it takes."""

    def __init__(self, model: onnx.ModelProto, manifest: Manifest, batch: int, probes: Windows) -> None:
        """`batch` is the size that the model is fixed at, or 0."""
        self._manifest = manifest
        if batch or not self._keeps_windows_apart(model, probes):
            run_one_by_one(model, batch or 1)
        self.graph: bytes = model.SerializeToString()
        self.probes, self.outputs = _run_each(self._open(model), probes)

    def _open(self, model: onnx.ModelProto) -> Bundle:
        try:
            return Bundle(model.SerializeToString(), self._manifest)
        except UserError as error:
            raise UserError(f"cannot be run by onnxruntime: {error.__context__}") from None

    def _keeps_windows_apart(self, model: onnx.ModelProto, probes: Windows) -> bool:
        """A graph may declare a free batch size and yet assume one window, or take a mean over them all."""
        try:
            opened = self._open(model)
            some, alone = _run_each(opened, probes, most=3)
            together = opened.run(some)
            sizes = {name: np.abs(each[np.isfinite(each)]).max(initial=0) for name, each in alone.items()}
            return all(
                together[name].shape == each.shape
                and np.allclose(together[name], each, rtol=1e-3, atol=1e-4 * sizes[name], equal_nan=True)
                for name, each in alone.items()
            )
        except Exception:  # onnxruntime's errors share no base class
            return False


def _run_each(model: Bundle, probes: Windows, most: int | None = None) -> tuple[Windows, dict[str, NDArray[Any]]]:
    """A model may raise for values that it has never seen, such as a new category."""
    taken: dict[int, dict[str, NDArray[Any]]] = {}
    for place, probe in enumerate(probes):
        with suppress(Exception):
            taken[place] = model.run(probe[None])
        if len(taken) == most:
            break
    if not taken:
        try:
            model.run(probes[:1])
        except Exception as error:
            raise UserError(f"does not run on such windows; --history would give it real ones ({error})") from None
    return probes[list(taken)], {
        name: np.concatenate([each[name] for each in taken.values()]) for name in model.outputs
    }
