"""Plant simulators, players and the demo.

A simulator is a module with `UNITS` (its signals), `training_files(seed)` and `live(seed)`, and with
`lab_results(frame, seed)` if its plant has a lab.
"""

from typing import Any

from plantwatch.values.settings import lookup

SIMULATORS = {
    "reactor": "plantwatch_sims.pwr",
    "pump": "plantwatch_sims.pump",
    "exchanger": "plantwatch_sims.exchanger",
    "boiler": "plantwatch_sims.boiler",
    "tower": "plantwatch_sims.tower",
}


def simulator(plant: str) -> Any:
    """The module behind a name in `SIMULATORS`."""
    return lookup(SIMULATORS, "simulator", plant)
