"""From a torch module to an ONNX graph that is known to give the same numbers."""

import io
import warnings
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import nn

from plantwatch.values.errors import UserError

OPSET = 17
TRACED, CHECKED = 3, (1, 7)  # batch sizes. Tracing at 1 would fix an LSTM's batch size.


def export(module: nn.Module, windows: NDArray[np.float32]) -> bytes:
    """The serialised graph of a module that returns named tensors, checked on `windows: [a few, window, inputs]`."""
    module.eval()
    example = torch.from_numpy(_cycled(windows, TRACED))
    names = list(module(example))
    file = io.BytesIO()
    # torch's default exporter unrolls a plain RNN step by step, and takes seconds where this one takes a tenth.
    # Its warnings are about traces that do not generalise, which the check below would find.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["windows"],
            output_names=names,
            dynamic_axes={name: {0: "batch"} for name in ["windows", *names]},
            opset_version=OPSET,
            autograd_inlining=False,
        )
    module.eval()
    _check(module, file.getvalue(), windows)
    return file.getvalue()


@torch.no_grad()
def _check(module: nn.Module, graph: bytes, windows: NDArray[np.float32]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    batch = _cycled(windows[::-1], max(CHECKED))
    expected = {name: each.numpy() for name, each in module(torch.from_numpy(batch)).items()}
    for size in CHECKED:
        try:
            outputs = dict(zip(expected, session.run(list(expected), {"windows": batch[:size]}), strict=True))
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"the exported graph fails on a batch of {size}, so nothing was written: {error}") from None
        for name, values in expected.items():
            if not _close(outputs[name], values, size):
                raise UserError(
                    f'the exported "{name}" differs from torch\'s on a batch of {size}, so nothing was written; '
                    "try another network, and report this"
                )


def _close(exported: NDArray[Any], expected: NDArray[Any], size: int) -> bool:
    """Within a thousandth of each output's own spread, plus float32's round-off. NaN is never close."""
    allowed = 1e-3 * expected.std(0, dtype=np.float64) + 1e-5 * np.abs(expected).max(0) + 1e-5
    return exported.shape == expected[:size].shape and bool((np.abs(exported - expected[:size]) <= allowed).all())


def _cycled(windows: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    return windows[np.arange(count) % len(windows)]
