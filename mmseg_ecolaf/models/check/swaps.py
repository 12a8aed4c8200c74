"""Finding two sensors that were given in each other's place."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...failures import FailureContext
from ...sensors import Modalities, Modality
from .gates import CELL

_MOMENTS = 3
# A healthy pair needs so many frames for each number that describes it, or it is not judged.
_FRAMES_A_NUMBER = 3
# Exchanged, a swapped pair comes so many times nearer to healthy ones, and is then at most so many
# times as far off as the farthest of those. A damaged pair stays far off either way.
_NEARER, _SLACK = 4, 2


def moments_of(sensor: Modality, frames: Tensor) -> Tensor:
    """``(N, 3 C)``: each channel's mean, log deviation and skew, in the units of its files."""
    cells = avg_pool2d(frames, CELL // 2).flatten(2).transpose(0, 1)
    values = FailureContext(sensor, "").to_values(cells).transpose(0, 1) * (sensor.scale or 1)
    mean = values.mean(2, keepdim=True)
    deviation = ((values - mean).square().mean(2, keepdim=True) + 1e-8).sqrt()
    skew = ((values - mean) / deviation).pow(3).mean(2, keepdim=True)
    return torch.cat([mean, deviation.log(), skew / (1 + skew.abs())], dim=2).flatten(1)


class _Pair(BaseModule):
    """A Gaussian of two sensors' moments on healthy frames."""

    mean: Tensor
    whitening: Tensor
    limit: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = 2 * _MOMENTS * channels
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("whitening", torch.zeros(size, size))
        self.register_buffer("limit", torch.zeros(()))

    def _distance(self, first: Tensor, second: Tensor) -> Tensor:
        return ((torch.cat([first, second], dim=1) - self.mean) @ self.whitening).square().sum(1)

    def fit(self, first: Tensor, second: Tensor) -> None:
        both = torch.cat([first, second], dim=1).cpu().double()
        spread = both.std(0) + 1e-4
        # The ridge keeps channels that always move together from counting without bound.
        covariance = (both / spread).T.cov() + 1e-3 * torch.eye(len(spread))
        self.mean.copy_(both.mean(0))
        self.whitening.copy_(torch.linalg.cholesky(covariance.inverse()) / spread[:, None])
        self.limit.copy_(self._distance(first, second).quantile(0.99))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """``(N,)``: whether they look wrong as they are, and right when exchanged."""
        given, exchanged = self._distance(first, second), self._distance(second, first)
        nearer = given > self.limit.maximum(_NEARER * exchanged)
        return nearer & (exchanged < _SLACK * self.limit)


class Swaps(BaseModule):
    """Judges each pair of sensors that have the same number of channels, once it is fitted."""

    def __init__(self, modalities: Modalities) -> None:
        super().__init__()
        alike = [(a, b) for a, b in combinations(modalities, 2) if a.channels == b.channels]
        self.sensors, self.names = modalities.names, [(a.name, b.name) for a, b in alike]
        self.pairs: Any = torch.nn.ModuleList(_Pair(a.channels) for a, _ in alike)

    def fit(self, frames: Sequence[Mapping[str, Tensor]]) -> None:
        """``frames`` has the moments of each healthy frame's sensors."""
        for (a, b), pair in zip(self.names, self.pairs, strict=True):
            both = [(frame[a], frame[b]) for frame in frames if a in frame and b in frame]
            if len(both) >= _FRAMES_A_NUMBER * len(pair.mean):
                pair.fit(*map(torch.cat, zip(*both, strict=True)))

    def forward(self, moments: Mapping[str, Tensor], presence: Tensor) -> Tensor:
        """``(N, M)``: 1 for a sensor that is in another's place."""
        present = dict(zip(self.sensors, presence.unbind(1), strict=True))
        swapped = {name: 0 * has for name, has in present.items()}
        for (a, b), pair in zip(self.names, self.pairs, strict=True):
            if a in moments and b in moments:
                found = pair(moments[a], moments[b]) * present[a] * present[b]
                swapped |= {name: swapped[name].maximum(found) for name in (a, b)}
        return torch.stack(list(swapped.values()), dim=1)
