"""A stage is one step of a task. It takes arrays and its state, and returns values, an objection and new state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.log import LabResult

State = Mapping[str, NDArray[Any]]  # every array has assets as its first axis


@dataclass(frozen=True)
class Block:
    """Consecutive ticks of all assets of a batch: one tick live, thousands in replay."""

    times: Times  # [ticks]; after a stall or restart, times[0] may be far past the previous block
    windows: NDArray[Any]  # [ticks, assets, window, inputs], a read-only view in the inputs' units
    # [ticks, assets]. Elsewhere the result is bad already, by its inputs or an earlier stage, and arrays may hold NaN.
    usable: Flags
    # Results for `Task.lab_signals` that are new since the last block, as (asset index, result), by reported time.
    # Each counts from the first tick at or after its reported time, which is never after this block's last tick.
    # `result.signal` is the task's name for it, and the value is in the task's unit. A result may come again.
    labs: Sequence[tuple[int, LabResult]] = ()
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # those of the earlier stages
    notes: Mapping[str, NDArray[Any]] = field(default_factory=dict)


class Patch(NamedTuple):
    """`array[where] = values`, for state that is too large to copy on every tick."""

    name: str
    where: Any
    values: Any


@dataclass(frozen=True)
class Outcome:
    """What a stage gives for one block. It leaves out what it has nothing to say about."""

    # By field name, `[ticks, assets, ...]`. A later stage may replace them. Anything will do where the result is bad.
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # for later stages only; not published
    reason: NDArray[Any] | None = None  # [ticks, assets] of Reason: the objection, 0 where there is none
    blame: NDArray[Any] | None = None  # [ticks, assets], an index into inputs + lab_signals, -1 for none
    state: State = field(default_factory=dict)  # the arrays that have changed, as new arrays
    patches: Sequence[Patch] = ()  # applied in order, after `state`


class Stage(ABC):
    """Made for one batch, with its settings as arrays whose first axis is the batch's assets.

    Its results must not depend on where blocks are cut, nor on the other assets in the batch.
    """

    name: str  # unique among the stages of a task
    # What an asset's state rests on, such as label names: one text for all assets, or one for each. Stored state comes
    # back after a restart, reload or new model if the asset, the monitor, `name` and this are all the same.
    meaning: str | Sequence[str] = ""

    def initial_state(self, assets: int) -> State:
        return {}

    @abstractmethod
    def run(self, block: Block, state: State) -> Outcome:
        """Called off the event loop, one block at a time. `state` is read-only. An exception is a `model_error`."""

    def adapt(self, stored: State, assets: Indexes) -> State:
        """What to take of the state that was stored for these assets, perhaps under another model.

        Arrays that are left out, or have another shape than those of `initial_state`, start anew. It runs on the event
        loop, so work with a model is left to the next `run`.
        """
        return stored

    def knows_more(self, state: State, than: State) -> Flags | bool:
        """`[assets]`: where `seed` should take the state that it made of history, over what was learnt live."""
        return False

    def seconds_by_model(self) -> Mapping[str, float]:
        """For a stage that runs models: how long each took on the latest block, or has taken so far."""
        return {}
