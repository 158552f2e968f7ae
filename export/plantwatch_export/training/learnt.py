"""A bundle, and all that training found out about it."""

from collections.abc import Sequence
from dataclasses import dataclass

from plantwatch_export.fitting.contest import Contest
from plantwatch_export.training.exported import Exported
from plantwatch_export.training.select import Selection


@dataclass(frozen=True, repr=False)
class Learnt(Exported):
    contest: Contest
    selection: Selection

    @property
    def notices(self) -> Sequence[str]:
        return self.contest.data.notices

    @property
    def judged_on(self) -> str:
        return "test" if self.contest.tested else "validation"
