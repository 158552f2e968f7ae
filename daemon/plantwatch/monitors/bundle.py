"""A bundle: one ONNX file whose metadata holds the manifest and a self-test."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from plantwatch.engine.fields import Input
from plantwatch.monitors.upgrade import upgrade
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically
from plantwatch.values.protobuf import message_types

FORMAT = 2
METADATA_KEY = "plantwatch"
MAX_BYTES = 2**30

# As much of onnx.proto as takes a file apart; protobuf keeps the rest as it is. The onnx package would cost 14 MB.
_ModelFile = message_types(
    {
        "Model": {"graph": (7, "bytes"), "metadata": (14, "Entry[]")},
        "Entry": {"key": (1, "string"), "value": (2, "string")},
    }
)["Model"]


class Example(msgspec.Struct, frozen=True):
    """Windows and what the graph gave for them when it was exported, as little-endian float32."""

    windows: bytes
    outputs: dict[str, bytes]


class TrainedOn(msgspec.Struct, frozen=True):
    """What a model has learnt of one run. Times are UTC nanoseconds."""

    run: str
    spans: tuple[tuple[int, int], ...]  # the first and last tick of each
    marks: tuple[tuple[int, float], ...]  # a few ticks with the sum of their inputs, to know the run by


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
    recipe: dict[str, Any] = {}  # its other keys, but for those that name files; empty if it is not known
    trained_on: tuple[TrainedOn, ...] = ()
    network: str | None = None
    scores: dict[str, Any] = {}
    example: Example | None = None


class Bundle:
    """A loaded, self-tested model. `run` may be called from any thread."""

    def __init__(self, data: bytes, manifest: Manifest | None = None) -> None:
        """`manifest` stands in for the file's own, for a graph that is not yet a bundle."""
        self.digest = hashlib.sha256(data).hexdigest()
        self.id = self.digest[:8]
        try:
            model = _ModelFile.FromString(data)
            metadata = {each.key: each.value for each in model.metadata}
            model.ClearField("metadata")  # onnxruntime would keep several copies of the manifest
            self._session = _open_session(model.SerializeToString())
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"is not a whole ONNX model; copy it again, or train it anew ({error})") from None
        self.weights = hashlib.sha256(model.graph).hexdigest()  # the same for any file that holds this graph
        self.manifest = manifest or _read_manifest(metadata)
        self._input = self._session.get_inputs()[0].name
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
        self._failed: dict[str, NDArray[Any]] = {}  # the outputs for one window on which the model raises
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

    @cached_property
    def example_outputs(self) -> dict[str, NDArray[Any]]:
        """What the graph gives for the windows of its self-test, or else for zeros."""
        shape = -1, self.manifest.window, len(self.manifest.inputs)
        example = self.manifest.example
        windows = np.frombuffer(example.windows, "<f4") if example else np.zeros(shape[1:])
        return self.run(windows.reshape(shape))

    def run(self, windows: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
        """Every output of the graph for `windows: [n, window, inputs]`."""
        outputs = self.run_raw(np.ascontiguousarray(windows, np.float32), self.outputs)
        return {name: each.astype(np.float32, copy=False) for name, each in zip(self.outputs, outputs, strict=True)}

    def run_raw(self, windows: NDArray[np.float32], names: list[str]) -> list[NDArray[Any]]:
        """A window that makes a tested model raise gives NaN, and spoils no other asset's or tick's result."""
        try:
            outputs: list[NDArray[Any]] = self._session.run(names, {self._input: windows})
        except Exception:
            if not self._failed:
                raise
            if len(windows) == 1:
                return [self._failed[name] for name in names]
            halves = [self.run_raw(half, names) for half in np.array_split(windows, 2)]
            return [np.concatenate(parts) for parts in zip(*halves, strict=True)]
        return outputs

    def _test(self) -> None:
        example = self.manifest.example
        if example is None:
            raise UserError("has no self-test; make it with `plantwatch train` or `plantwatch wrap`")
        try:
            outputs = self.example_outputs
            for name, stored in example.outputs.items():
                expected = np.frombuffer(stored, "<f4")
                size = np.abs(expected[np.isfinite(expected)]).max(initial=0)  # `wrap` cannot know what inputs suit
                if not np.allclose(outputs[name].ravel(), expected, rtol=1e-3, atol=1e-4 * size, equal_nan=True):
                    raise ValueError(f'"{name}" differs from its value at export')
        except Exception as error:
            raise UserError(f"failed its self-test: {error}; copy it again, or train it anew") from None
        self._failed = {name: np.full_like(each[:1], np.nan) for name, each in outputs.items()}


def _open_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # idle pool threads spin
    options.enable_cpu_mem_arena = False  # each model would hoard its own; many run sooner on shared memory
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _read_manifest(metadata: dict[str, str]) -> Manifest:
    if METADATA_KEY not in metadata:
        raise UserError("is an ONNX model but not a bundle; make one of it with `plantwatch wrap`")
    try:
        table = msgspec.json.decode(metadata[METADATA_KEY], type=dict)
        if table.get("format", 0) > FORMAT:
            raise UserError(f"has bundle format {table['format']}, newer than this plantwatch reads; upgrade it")
        manifest = msgspec.convert(upgrade(table), Manifest)
    except (ValueError, TypeError, AttributeError) as error:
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
