"""Finding the sensors that come from one device, such as depth and the normals made from it."""

from collections.abc import Sequence

import torch
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from torch import Tensor
from torch.nn.functional import unfold

from .codes import edges

_PATCH = 5
# Two sensors are one device if they share so many times the information that separate ones do.
_DERIVED = 2
# Separate sensors are taken to share at least this much. It is a correlation of 0.37.
_LEAST_SHARED = 0.15


def _basis(frames: Sequence[Tensor]) -> Tensor:
    """Orthonormal columns that span the edges in the patches of some frames ``(1, C, h, w)``."""
    patches = torch.cat([unfold(edges(x), _PATCH, stride=_PATCH)[0].T for x in frames]).cpu()
    columns, strengths, _ = torch.linalg.svd(patches - patches.mean(0), full_matrices=False)
    return columns * (strengths > 1e-3 * strengths[0])


def find_devices(sensors: Sequence[Sequence[Tensor]]) -> Tensor:
    """``(M, M)``: 1 for two sensors of one device, from each one's frames of the same scenes.

    Separate sensors have their edges in the same places. Only in a derived one do the sign and the
    strength of an edge follow too, and canonical correlation measures that. The yardstick is the
    weakest link that is needed to join all sensors, so at least two devices remain.
    """
    bases = [*map(_basis, sensors)]
    correlations = [[float(torch.linalg.matrix_norm(a.T @ b, 2)) for b in bases] for a in bases]
    shared = -(1 - torch.tensor(correlations).clamp(1e-3, 0.999) ** 2).log().numpy()
    weakest = -minimum_spanning_tree(-shared).data.max()
    device = connected_components(shared > _DERIVED * max(weakest, _LEAST_SHARED))[1]
    return torch.tensor(device[:, None] == device).float()
