"""A weighted mean of models. On few or drifting samples the best of them is a matter of luck, and the mean is not."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from plantwatch.engine.arrays import Floats
from plantwatch.monitors.stages.estimates import DISAGREEMENT
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model
from plantwatch_export.networks.base import Network
from plantwatch_export.networks.naive import Constant

SHARPNESS = 4  # a model with a tenth more RMSE than another gets about half its weight
LEAST_WEIGHT = 0.05  # a member below this is not worth its cost


class Mean(Network):
    def __init__(self, members: Sequence[Network], weights: Sequence[float]) -> None:
        super().__init__(members[0].shape, Network.Options())
        self.members = nn.ModuleList(members)
        self.weights = weights

    def forward(self, windows: Tensor) -> Tensor:
        return self.with_disagreement(windows)[0]

    def with_disagreement(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and the standard deviation among the members that look at the inputs."""
        outputs = [member(windows) for member in self.members]
        terms = [weight * output for weight, output in zip(self.weights, outputs, strict=True)]
        pairs = zip(self.members, outputs, strict=True)
        informed = torch.stack([output for member, output in pairs if not isinstance(member, Constant)])
        return sum(terms[1:], terms[0]), (informed - informed.mean(0)).square().mean(0).sqrt()


class Estimate(nn.Module):
    """The exported graph. A single network gives a disagreement too, of zero, so it can share a batch with blends."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        scaling, network = self.model.scaling, self.model.network
        if not isinstance(network, Mean):
            output = self.model(windows)
            return {"output": output, DISAGREEMENT: output * 0}
        scaled, apart = network.with_disagreement(scaling.inputs(windows))
        return {"output": scaling.outputs(scaled, windows), DISAGREEMENT: apart * scaling.target_spread}

    @torch.no_grad()
    def predict(self, examples: Examples) -> Floats:
        """`[2, examples]`: the estimates, and the disagreements."""
        batches = [torch.cat(list(self(batch.tensors()[0]).values()), 1) for batch in examples.batches()]
        return torch.cat(batches).double().numpy().T


def weigh(scores: Sequence[float]) -> list[float]:
    """For mean squared errors in rising order, the weights of as many of the first as are worth keeping."""
    errors = np.maximum(scores, 1e-30)
    weights = (errors[0] / errors) ** SHARPNESS
    kept = weights[weights >= LEAST_WEIGHT * weights.sum()]
    return [float(each) for each in kept / kept.sum()]


def blend(models: Sequence[Model], *, weights: Sequence[float]) -> Model:
    """Of models fitted to the same examples, and so with the same scaling."""
    return Model(models[0].scaling, Mean([model.network for model in models], weights)).eval()
