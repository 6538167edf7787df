"""NAF's network in PyTorch. All from the first class on is copied into exported files, so it needs only PyTorch."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn


class QNetwork(nn.Module):
    """Q(s, a) = V(s) − ½‖L(s)ᵀ(a − μ(s))‖² (Gu et al. 2016) for batches, with gradients for weights, s and a.

    Actions are in the environment's units, between `low` and `high`; inside they span [−1, 1]. A `body` of your own
    replaces the hidden layers. For each observation it gives one row per twin: V, μ in [−1, 1], the diagonal of L, and
    the entries under that, row by row. The twins' answers are averaged.
    """

    centre: torch.Tensor
    reach: torch.Tensor
    rows: torch.Tensor
    columns: torch.Tensor

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        low: Any = -1.0,
        high: Any = 1.0,
        body: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.sizes = [1, action_size, action_size, action_size * (action_size - 1) // 2]
        self.body = _Layers([observation_size, *hidden_sizes], self.sizes) if body is None else body
        low, high = (torch.as_tensor(bound, dtype=torch.float32) for bound in (low, high))
        centre, reach = (low + high) / 2, (high - low) / 2
        self.register_buffer("centre", centre if centre.numel() == action_size else centre.repeat(action_size))
        self.register_buffer("reach", reach.expand_as(self.centre).clone())
        rows, columns = torch.eye(action_size)[torch.tril_indices(action_size, action_size, -1)]
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("columns", columns, persistent=False)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.forward_mu(observations)

    def forward_mu(self, observations: torch.Tensor) -> torch.Tensor:
        """The best actions."""
        mean = self.body(observations).split(self.sizes, -1)[1].mean(1)
        return self.centre + self.reach * mean.reshape(-1, *self.centre.shape)

    def forward_v(self, observations: torch.Tensor) -> torch.Tensor:
        """V(s), shaped (batch,)."""
        return self.body(observations)[..., 0].mean(1)

    def forward_q(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Q(s, a), shaped (batch,)."""
        if actions.shape != (len(observations), *self.centre.shape):
            raise ValueError(
                f"Give one action of {list(self.centre.shape)} per observation, not {list(actions.shape)}."
            )
        value, mean, diagonal, below = self.body(observations).split(self.sizes, -1)
        unit = (actions.to(mean.dtype) - self.centre) / torch.where(self.reach > 0, self.reach, 1)
        offset = unit.flatten(1)[:, None] - mean
        rows, columns = self.rows.to(offset.dtype), self.columns.to(offset.dtype)
        stretched = offset * diagonal + (offset @ rows.T * below) @ columns
        return (value[..., 0] - 0.5 * stretched.square().sum(-1)).mean(1)


class _Layers(nn.Module):
    def __init__(self, widths: list[int], sizes: list[int]) -> None:
        super().__init__()
        hidden = (part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh()))
        self.layers, self.sizes = nn.Sequential(*hidden, nn.Linear(widths[-1], sum(sizes))), sizes

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        value, mean, diagonal, below = self.layers(observations.flatten(1)).split(self.sizes, -1)
        # A bounded logarithm keeps L's diagonal positive and finite.
        return torch.cat([value, mean.tanh(), (3 * diagonal.tanh()).exp(), below], -1)[:, None]
