"""The stages of one batch, run in order, and their state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.quality import BAD, Verdicts, verdict
from plantwatch.engine.snapshot import Keys, Snapshot, Table, keys_of
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State

Kind = TypeVar("Kind", bound=Stage)


@dataclass(frozen=True)
class Findings:
    """What all the stages made of one block."""

    values: Mapping[str, NDArray[Any]]
    objections: Verdicts  # [ticks, assets], the worst of them
    outcomes: Mapping[str, Outcome]  # by stage, for `Pipeline.commit`


class Pipeline:
    """`run` changes nothing, so the state is whole at any moment, and a job that fails or hangs leaves no trace."""

    def __init__(
        self, stages: Sequence[Stage], monitor: str, assets: Sequence[str], blame: Verdicts | None = None
    ) -> None:
        """`blame: [assets, inputs + lab signals + 1]` numbers the signals that a stage can blame, and last nobody."""
        self.stages = stages
        self._monitor, self._assets, self._blame = monitor, assets, blame
        self.states = {stage.name: _frozen(stage.initial_state(len(assets))) for stage in stages}
        if len(self.states) < len(stages):
            raise ValueError(f"two stages have one name: {[stage.name for stage in stages]}")

    def run(self, block: Block) -> Findings:
        values, notes = dict(block.values), dict(block.notes)
        block = replace(block, values=values, notes=notes)
        objections = np.zeros(block.usable.shape, np.int32)
        outcomes = {}
        with np.errstate(all="ignore"):  # bad rows hold anything
            for stage in self.stages:
                outcome = outcomes[stage.name] = stage.run(block, self.states[stage.name])
                _check_state(stage, outcome.state, self.states[stage.name])
                values.update(outcome.values)
                notes.update(outcome.notes)
                if outcome.reason is not None and outcome.reason.any():
                    objections = np.maximum(objections, verdict(outcome.reason, self._blamed(outcome)))
                    block = replace(block, usable=block.usable & (objections < BAD))
        return Findings(values, objections, outcomes)

    def commit(self, findings: Findings) -> None:
        """Go on from the state that the stages returned."""
        for name, outcome in findings.outcomes.items():
            self.states[name] |= _frozen(outcome.state)
            for patch in outcome.patches:
                self._apply(name, patch)

    def play(self, block: Block) -> Findings:
        """Run and commit, for a caller without an engine."""
        findings = self.run(block)
        self.commit(findings)
        return findings

    def find(self, kind: type[Kind]) -> tuple[Kind, State] | None:
        """The stage of that class, and its state."""
        return next(((stage, self.states[stage.name]) for stage in self.stages if isinstance(stage, kind)), None)

    def table_name(self, stage: Stage, monitor: str = "") -> str:
        return f"stage/{monitor or self._monitor}/{stage.name}"

    @cached_property
    def keys(self) -> dict[Stage, Keys]:
        """`[assets]`: what each asset's state is stored under."""
        assets = keys_of(self._assets, b"asset")
        meanings = {
            stage: [stage.meaning] if isinstance(stage.meaning, str) else stage.meaning for stage in self.stages
        }
        return {stage: assets ^ keys_of(meaning, b"meaning") for stage, meaning in meanings.items()}

    def save(self, now: int) -> list[Table]:
        """A table for each stage that has state."""
        tables = []
        for stage in self.stages:
            if columns := {name: array.copy() for name, array in self.states[stage.name].items()}:
                tables.append(Table(self.table_name(stage), now, self.keys[stage], columns))
        return tables

    def load(self, snapshot: Snapshot, monitor: str = "") -> None:
        """From the tables of its own monitor, or of the one that is named."""
        for stage in self.stages:
            state = self.states[stage.name]
            for table, mine, theirs in snapshot.find(self.table_name(stage, monitor), self.keys[stage]):
                stored = {name: column[theirs] for name, column in table.columns.items()}
                for name, array in stage.adapt(stored, mine).items():
                    if name in state and state[name].shape[1:] == array.shape[1:]:
                        self._apply(stage.name, Patch(name, mine, array))

    def _apply(self, stage: str, patch: Patch) -> None:
        array = self.states[stage][patch.name]
        array.setflags(write=True)
        array[patch.where] = patch.values
        array.setflags(write=False)

    def _blamed(self, outcome: Outcome) -> Any:
        if outcome.blame is None or self._blame is None:
            return 0
        return self._blame[np.arange(len(self._blame)), outcome.blame]


def _check_state(stage: Stage, new: State, old: State) -> None:
    """Stored state is read into the arrays of `initial_state`, where another name or type would be lost."""
    for name, array in new.items():
        if name not in old:
            raise TypeError(f'the stage "{stage.name}" returned state "{name}", which its initial_state lacks')
        if array.dtype.kind != old[name].dtype.kind:
            raise TypeError(
                f'the stage "{stage.name}" turned its state "{name}" from {old[name].dtype} to {array.dtype}'
            )


def _frozen(state: State) -> dict[str, NDArray[Any]]:
    """A view is copied, since it would keep a whole block alive."""
    arrays = {name: array if array.flags.owndata else array.copy() for name, array in state.items()}
    for array in arrays.values():
        array.setflags(write=False)
    return arrays
