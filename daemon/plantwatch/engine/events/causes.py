"""Which signals are behind an output. It goes by what the fields hold, so it serves any task."""

import numpy as np

from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch


class Drivers:
    def __init__(self, batch: Batch, output: str) -> None:
        inputs = [each.name for each in batch.common.inputs]
        naming = [field for field in batch.fields if field.labels and set(field.labels) <= set(inputs)]
        own = [field for field in naming if field.name.startswith(f"{output}_")]
        # A list of signals explains a label. A single one, which is a metric too, goes with a number.
        is_label = any(field.labels for field in batch.fields if field.name == output)
        single = [] if is_label else [field for field in own or naming if field.metric]
        self._fields = single + [field for field in own or naming if not field.metric]
        # An output such as `pressure_time_to_limit` is about the signal that it is named after.
        prefixes = [name for name in inputs if f"{output}_".startswith(f"{name}_")]
        self._named_after = (max(prefixes, key=len),) if prefixes else ()

    def at(self, results: Results, tick: int, asset: int) -> tuple[str, ...]:
        """Strongest first. The result must not be bad."""
        return self.named(results, tick, asset) or self._named_after

    def named(self, results: Results, tick: int, asset: int) -> tuple[str, ...]:
        """Only those that the result itself names."""
        for field in self._fields:
            found = np.ravel(results.values[field.name][tick, asset]).tolist()
            if names := tuple(field.labels[each] for each in found if each >= 0):
                return names
        return ()
