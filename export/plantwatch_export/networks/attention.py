"""An encoder-decoder Transformer in the layout of Informer (Zhou et al., 2021), with full attention.

A convolution and a pooling halve the sequence between encoder layers. The decoder gets the end of the window followed
by zeros, and gives the whole horizon in one pass.
"""

import math
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from plantwatch.values.errors import UserError
from plantwatch_export.networks.base import Layers, Network, Shape, Width
from plantwatch_export.networks.change import flat, from_zero, past_and_level, standardised
from plantwatch_export.recipes.recipe import Count, Share

TOKENS = 8  # that a window becomes by default


class Attention(Network):
    """The paper's network is `width = 512, heads = 8, patch = 1, joint = true`."""

    class Options(Network.Options):
        width: Width = 32
        heads: Annotated[int, Meta(ge=1, le=64)] = 2
        layers: Layers = 2
        decoder_layers: Layers = 1
        patch: Count | None = None  # steps per token; None: as many as give TOKENS
        joint: bool = False  # one sequence holds all inputs; else each output has its own, with the other inputs
        dropout: Share = 0.0

        def __post_init__(self) -> None:
            if self.width % self.heads:
                raise UserError(f"width {self.width} must be a multiple of heads, {self.heads}")

    position: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        width = options.width
        targets = len(shape.follows)
        self.patch = min(options.patch or math.ceil(shape.window / TOKENS), shape.window)
        self.tokens, self.ahead = math.ceil(shape.window / self.patch), math.ceil(shape.horizon / self.patch)
        self.lead_in = math.ceil(self.tokens / 4)
        self.register_buffer("position", _positions(self.tokens + self.ahead, width))
        self.value = nn.Linear(self.patch * (shape.inputs if options.joint else 1), width)
        self.signal = nn.Parameter(torch.zeros(1 if options.joint else targets, 1, width))
        self.others = [] if options.joint else [each for each in range(shape.inputs) if each not in shape.follows]
        self.context = from_zero(len(self.others) * self.patch, width) if self.others else None
        self.encoder = nn.ModuleList(Layer(options, decodes=False) for _ in range(options.layers))
        self.distil = nn.ModuleList(
            nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.ELU(), nn.MaxPool1d(3, 2, 1))
            for _ in range(options.layers - 1)
        )
        self.decoder = nn.ModuleList(Layer(options, decodes=True) for _ in range(options.decoder_layers))
        self.encoded, self.decoded = nn.LayerNorm(width), nn.LayerNorm(width)
        self.head = from_zero(width, self.patch * (targets if options.joint else 1))

    def forward(self, windows: Tensor) -> Tensor:
        own = list(self.shape.follows)
        batch = windows.shape[0]
        curves, mean, spread = standardised(past_and_level(windows)[0])
        patches = functional.pad(curves, (-self.shape.window % self.patch, 0))
        patches = patches.reshape(batch, self.shape.inputs, self.tokens, self.patch)
        if self.options.joint:
            values = self.value(patches.transpose(1, 2).flatten(2))[:, None]
        else:
            values = self.value(patches[:, own])
        if self.context is not None:
            values = values + self.context(patches[:, self.others].transpose(1, 2).flatten(2))[:, None]
        # [batch * sequences, tokens + ahead, width]
        tokens = (functional.pad(values, (0, 0, 0, self.ahead)) + self.position + self.signal).flatten(0, 1)

        memory = self.encoder[0](tokens[:, : self.tokens])
        for distil, layer in zip(self.distil, list(self.encoder)[1:], strict=True):
            memory = layer(distil(memory.transpose(1, 2)).transpose(1, 2))
        memory = self.encoded(memory)
        future = tokens[:, self.tokens - self.lead_in :]
        for layer in self.decoder:
            future = layer(future, memory)
        steps = self.head(self.decoded(future[:, self.lead_in :]))
        if self.options.joint:
            steps = steps.reshape(batch, -1, len(own)).transpose(1, 2)
        steps = steps.reshape(batch, len(own), -1)[:, :, : self.shape.horizon]
        return flat(mean[:, own] + spread[:, own] * steps)


class Layer(nn.Module):
    """Self-attention, in the decoder attention to the encoder's output, and a feed-forward block."""

    def __init__(self, options: Attention.Options, *, decodes: bool) -> None:
        super().__init__()
        width = options.width
        self.own = Heads(options)
        self.across = Heads(options) if decodes else None
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(options.dropout)

    def forward(self, tokens: Tensor, memory: Tensor | None = None) -> Tensor:
        tokens = tokens + self.dropout(self.own(tokens))
        if self.across is not None:
            tokens = tokens + self.dropout(self.across(tokens, memory))
        output: Tensor = tokens + self.dropout(self.feed(tokens))
        return output


class Heads(nn.Module):
    """Multi-head attention of `[batch, tokens, width]` to itself, or to `memory`."""

    def __init__(self, options: Attention.Options) -> None:
        super().__init__()
        self.heads = options.heads
        self.size = options.width // options.heads
        self.norm = nn.LayerNorm(options.width)
        self.query, self.key, self.value, self.out = (nn.Linear(options.width, options.width) for _ in range(4))

    def forward(self, tokens: Tensor, memory: Tensor | None = None) -> Tensor:
        tokens = self.norm(tokens)
        memory = tokens if memory is None else memory
        query, key, value = (
            each.reshape(each.shape[0], -1, self.heads, self.size).transpose(1, 2)
            for each in (self.query(tokens), self.key(memory), self.value(memory))
        )
        output: Tensor = self.out(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return output


def _positions(count: int, width: int) -> Tensor:
    """`[count, width]`, the sines and cosines of Vaswani et al. (2017)."""
    column = torch.arange(width)
    return torch.sin(torch.arange(count)[:, None] / 10_000 ** (column // 2 * 2 / width) + column % 2 * math.pi / 2)
