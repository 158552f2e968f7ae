"""The mean of several models: on few samples each has errors of its own, which partly cancel."""

from collections.abc import Sequence

from torch import Tensor, nn

from plantwatch_export.fitting.model import Model
from plantwatch_export.networks.base import Network


class Mean(Network):
    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__(members[0].shape, Network.Options())
        self.members = nn.ModuleList(members)

    def forward(self, windows: Tensor) -> Tensor:
        first, *rest = (member(windows) for member in self.members)
        total: Tensor = sum(rest, first)
        return total / len(self.members)


def blend(models: Sequence[Model]) -> Model:
    """Of models fitted to the same examples, and so with the same scaling."""
    return Model(models[0].scaling, Mean([model.network for model in models])).eval()
