"""The slow part of a tick: one block through the stages of its batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.align import Rows
from plantwatch.engine.arrays import Floats
from plantwatch.engine.pipeline import Findings, Pipeline
from plantwatch.engine.quality import Reason, Verdicts, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch


@dataclass(eq=False)
class Job:
    """`run` changes nothing that the engine holds, so any thread may call it."""

    batch: Batch
    pipeline: Pipeline
    alerts: Alerts
    rows: Rows  # [ticks, assets, inputs], as they entered the ring
    gate: Verdicts  # [ticks, assets], what `run_when` says
    block: Block
    verdicts: Verdicts  # [ticks, assets], of the windows and the gate
    progress: Floats  # [ticks, assets]
    findings: Findings | None = None  # set by `run`, as is the next
    error: Exception | None = None

    def run(self) -> Results:
        try:
            findings = self.pipeline.run(self.block)
            values = self._fields(findings.values)
            objections = self._with_broken_numbers(findings.objections, values)
            self.findings = findings
        except Exception as error:  # one monitor's failure must not stop the others
            self.error = error
            objections = verdict(Reason.MODEL_ERROR)
            values = {}
        verdicts = np.where(self.block.usable, np.maximum(self.verdicts, objections), self.verdicts)
        firing = self.alerts.judge(self.block.times, verdicts, values)
        return Results(self.batch, self.block.times, verdicts, self.progress, values, firing=firing, inputs=self.rows)

    def _fields(self, values: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        try:
            return {field.name: values[field.name] for field in self.batch.fields}
        except KeyError as error:
            raise LookupError(f"no stage gave the field {error}; they gave {', '.join(values)}") from None

    def _with_broken_numbers(self, objections: Verdicts, values: Mapping[str, NDArray[Any]]) -> Verdicts:
        for field in self.batch.fields:
            if field.labels:
                continue
            sound = ~np.isinf(values[field.name]) if field.optional else np.isfinite(values[field.name])
            if not sound.all():
                broken = ~sound.reshape(*objections.shape, -1).all(axis=2)
                objections = np.maximum(objections, verdict(broken * Reason.MODEL_ERROR))
        return objections
