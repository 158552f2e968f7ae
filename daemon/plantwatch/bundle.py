"""A bundle: one ONNX file whose metadata holds the manifest and a self-test."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from plantwatch.assets import Aggregate
from plantwatch.errors import UserError, at
from plantwatch.files import write_atomically

FORMAT = 1
METADATA_KEY = "plantwatch"
MAX_BYTES = 2**30
CHUNK_VALUES = 2**15  # input values per run; bounds the memory that a network's activations take


class Input(msgspec.Struct, frozen=True, omit_defaults=True):
    """One input of a model or calculator. Numbers are in `unit`, durations in nanoseconds; None is not known."""

    name: str
    unit: str | None = None
    aggregate: Aggregate = "last"
    low: float | None = None  # the range, mean and spread of the training data
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    interval: int | None = None  # the usual time between samples in the training data


class Example(msgspec.Struct, frozen=True):
    """Windows and what the graph gave for them when it was exported, as little-endian float32."""

    windows: bytes
    outputs: dict[str, bytes]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    task: str
    inputs: tuple[Input, ...]
    period: int  # nanoseconds
    window: int  # steps
    labels: tuple[str, ...] = ()  # of a classifier with one head
    outputs: tuple[str, ...] = ()  # of a forecast or soft sensor
    details: dict[str, Any] = {}  # the task's own: calibration, intervals, bands, ...
    # The recipe's signals, calculators and run_when, so that replay of a bare model reads a file as training did.
    wiring: dict[str, Any] = {}
    network: str | None = None
    scores: dict[str, Any] = {}
    example: Example | None = None


class Bundle:
    """A loaded, self-tested model. `run` may be called from any thread."""

    def __init__(self, data: bytes, manifest: Manifest | None = None) -> None:
        """`manifest` stands in for the file's own, for a graph that is not yet a bundle."""
        self.digest = hashlib.sha256(data).hexdigest()
        self.id = self.digest[:8]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # idle pool threads spin
        options.enable_cpu_mem_arena = False  # each model would hoard its own; many run sooner on shared memory
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"is not a whole ONNX model; copy it again, or train it anew ({error})") from None
        self.manifest = manifest or _read_manifest(self._session.get_modelmeta().custom_metadata_map)
        self._input = self._session.get_inputs()[0].name
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
        self._chunk = max(1, CHUNK_VALUES // (self.manifest.window * len(self.manifest.inputs)))
        self._failed: list[NDArray[Any]] = []  # the outputs for one window on which the model raises
        if manifest is None:
            self._test()

    @classmethod
    def load(cls, path: Path, known: Mapping[str, "Bundle"] = {}) -> "Bundle":
        """`known` holds bundles that are loaded already, by digest."""
        with at(path):
            if path.stat().st_size > MAX_BYTES:
                raise UserError("is larger than the limit of 1 GB")
            data = path.read_bytes()
            return (known.get(hashlib.sha256(data).hexdigest()) if known else None) or cls(data)

    def run(
        self, windows: NDArray[Any], where: NDArray[np.bool_] | None = None, *, chunks: int = 1
    ) -> dict[str, NDArray[np.float32]]:
        """Run the graph on `windows: [..., window, inputs]`, which may be a view; outputs keep the leading axes.

        Windows outside the mask `where: [...]` are never shown to the model, and their outputs are NaN. A network
        with small activations and large weights runs sooner on several `chunks` at once.
        """
        lead = windows.shape[:-2]
        chosen = np.nonzero(np.ones(lead, bool) if where is None else where)
        outputs: dict[str, NDArray[np.float32]] = {}
        size = self._chunk * chunks
        for start in range(0, max(len(chosen[0]), 1), size):
            index = tuple(axis[start : start + size] for axis in chosen)
            batch = windows[index] if len(index[0]) else np.zeros((1, *windows.shape[-2:]))  # to learn the shapes
            for name, part in zip(self.outputs, self._run_batch(np.ascontiguousarray(batch, np.float32)), strict=True):
                if not start:
                    outputs[name] = np.full(lead + part.shape[1:], np.nan, np.float32)
                outputs[name][index] = part[: len(index[0])]
        return outputs

    def _run_batch(self, batch: NDArray[np.float32]) -> list[NDArray[Any]]:
        """A window that makes a tested model raise gives NaN, and spoils no other asset's or tick's result."""
        try:
            outputs: list[NDArray[Any]] = self._session.run(self.outputs, {self._input: batch})
        except Exception:
            if not self._failed:
                raise
            if len(batch) == 1:
                return self._failed
            return list(map(np.concatenate, zip(*map(self._run_batch, np.array_split(batch, 2)), strict=True)))
        return outputs

    def _test(self) -> None:
        example = self.manifest.example
        if example is None:
            raise UserError("has no self-test; make it with `plantwatch train` or `plantwatch wrap`")
        try:
            shape = -1, self.manifest.window, len(self.manifest.inputs)
            outputs = self.run(np.frombuffer(example.windows, "<f4").reshape(shape))
            for name, stored in example.outputs.items():
                expected = np.frombuffer(stored, "<f4")
                size = np.abs(expected[np.isfinite(expected)]).max(initial=0)  # `wrap` cannot know what inputs suit
                if not np.allclose(outputs[name].ravel(), expected, rtol=1e-3, atol=1e-4 * size, equal_nan=True):
                    raise ValueError(f'"{name}" differs from its value at export')
        except Exception as error:
            raise UserError(f"failed its self-test: {error}; copy it again, or train it anew") from None
        self._failed = [np.full_like(each[:1], np.nan) for each in outputs.values()]


def _read_manifest(metadata: dict[str, str]) -> Manifest:
    if METADATA_KEY not in metadata:
        raise UserError("is an ONNX model but not a bundle; make one of it with `plantwatch wrap`")
    try:
        table = msgspec.json.decode(metadata[METADATA_KEY], type=dict)
        if table.get("format", 0) > FORMAT:
            raise UserError(f"has bundle format {table['format']}, newer than this plantwatch reads; upgrade it")
        manifest = msgspec.convert(table, Manifest)
    except (msgspec.DecodeError, TypeError) as error:
        raise UserError(f"has a damaged manifest: {error}") from None
    if min(manifest.period, manifest.window, len(manifest.inputs)) < 1:
        raise UserError("has a damaged manifest: no period, window or inputs")
    return manifest


def pack(graph: bytes, manifest: Manifest, windows: NDArray[Any]) -> bytes:
    """A bundle of a serialised graph. `windows: [a few, window, inputs]` become its self-test."""
    import onnx  # only needed to write

    outputs = Bundle(graph, manifest).run(windows)
    example = Example(windows.astype("<f4").tobytes(), {name: each.tobytes() for name, each in outputs.items()})
    text = msgspec.json.encode(msgspec.structs.replace(manifest, example=example)).decode()
    model = onnx.load_model_from_string(graph)
    onnx.helper.set_model_props(model, {METADATA_KEY: text})
    data: bytes = model.SerializeToString()
    return data


def save(path: Path, data: bytes) -> Bundle:
    """Write a packed bundle by atomic rename, once it has passed the check that the daemon will make."""
    with at(path):
        bundle = Bundle(data)
        with write_atomically(path) as file:
            file.write(data)
    return bundle
