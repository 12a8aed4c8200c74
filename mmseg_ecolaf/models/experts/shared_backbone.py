"""One frozen backbone that serves every sensor."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pprint import pformat
from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ...errors import InputError
from ...sensors import Modalities
from ..utils.inputs import fit_input, repeat_channels
from ..utils.linear import use_onednn_for_linear_layers
from ..utils.weights import without_pretrained
from .adapters import Adapter
from .base import Features, by_sensor
from .feature_cache import FeatureCache, raw_bytes

# A factor, or a height and a width.
InputSize = float | Sequence[int]
_PROBE_SIDE = 96


def _as_three_channels(frames: Tensor) -> Tensor:
    """Fewer are repeated. More are averaged in three groups; the head still sees each."""
    if frames.shape[1] <= 3:
        return repeat_channels(frames, 3)
    return torch.stack([group.mean(1) for group in frames.tensor_split(3, dim=1)], dim=1)


def _patch_side(backbone: nn.Module) -> int:
    """A transformer cuts its input into patches, and would drop or pad what is left over."""
    first = next((m for m in backbone.modules() if isinstance(m, nn.Conv2d)), None)
    return first.stride[0] if first is not None and first.stride == first.kernel_size else 1


def _per_sensor(setting: Any, default: Any, modalities: Modalities) -> dict[str, Any]:
    if not isinstance(setting, Mapping):
        return dict.fromkeys(modalities.names, setting)
    modalities.select(setting)
    return {name: setting.get(name, default) for name in modalities.names}


class SharedBackbone(BaseModule):
    """From each sensor's frames to its feature maps. ``SharedExperts`` describes the arguments."""

    def __init__(
        self,
        modalities: Modalities,
        backbone: Mapping[str, Any],
        input_size: InputSize | Mapping[str, InputSize] = 1.0,
        adapter_rank: int | Mapping[str, int] = 0,
    ) -> None:
        super().__init__()
        self.backbone = MODELS.build(dict(backbone)).requires_grad_(False)
        self.backbone.eval()
        self.settings = pformat(without_pretrained(backbone))  # in sorted order
        fit_input(self.backbone, self.backbone, 3)
        use_onednn_for_linear_layers(self.backbone)
        self.patch = _patch_side(self.backbone)
        self.sizes = _per_sensor(input_size, 1.0, modalities)
        for size in self.sizes.values():
            if torch.tensor(size).shape not in ((), (2,)) or torch.tensor(size).min() <= 0:
                raise InputError(f"An `input_size` is a factor or (height, width), not {size}.")
        ranks = _per_sensor(adapter_rank, 0, modalities)
        self.adapters = by_sensor(
            {n: Adapter(self.backbone, r, self._probe(n)) for n, r in ranks.items() if r}
        )
        self.frozen_for = [name for name, rank in ranks.items() if not rank]
        # Folded batch norm would fix the weights that adapters replace.
        self.backbone.keep_unfolded = bool(self.adapters)
        # Set by FeatureCacheHook, while the weights are known not to change.
        self.cache: FeatureCache | None = None

    def train(self, mode: bool = True) -> "SharedBackbone":
        super().train(mode)
        self.backbone.eval()
        return self

    def _probe(self, name: str) -> Tensor:
        return self.backbone_input(name, torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))

    @torch.no_grad()
    def widths(self, name: str) -> list[int]:
        """The channels of each feature map."""
        maps = self.backbone(self._probe(name))
        if not all(isinstance(x, Tensor) and x.ndim == 4 for x in maps):
            raise InputError("A shared backbone must return feature maps. Set out_type='featmap'.")
        return [x.shape[1] for x in maps]

    def identity(self) -> str:
        """A digest of the backbone's weights and settings, and of the code that runs them."""
        digest = sha256(repr((self.settings, self.backbone, torch.__version__)).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(raw_bytes(tensor))
        return digest.hexdigest()

    def backbone_input(self, name: str, frames: Tensor) -> Tensor:
        """Three channels, at the sensor's input size."""
        size, patch = self.sizes[name], self.patch
        # In whole numbers, which an exported graph can compute too.
        hundredths = (
            [n * round(100 * size) for n in frames.shape[2:]]
            if _is_factor(size)
            else [100 * n for n in size]
        )
        shape = [torch.sym_max((n + 50 * patch) // (100 * patch), 1) * patch for n in hundredths]
        return interpolate(_as_three_channels(frames), shape, mode="bicubic")

    def _compute(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        """Sensors of one input size, and without adapters, run as one batch."""
        features: dict[str, Features] = {}
        groups = defaultdict(list)
        for name, frames in pixels.items():
            if name in self.adapters:
                features[name] = self.adapters[name](
                    self.backbone, self.backbone_input(name, frames)
                )
            else:
                groups[str(self.sizes[name])].append(name)
        for names in groups.values():
            inputs = [self.backbone_input(name, pixels[name]) for name in names]
            maps = self.backbone(torch.cat(inputs))
            # Training reads them at the precision that the cache stores, whether it is on or off.
            maps = [x.bfloat16() if self.training else x for x in maps]
            parts = [x.split([own.shape[0] for own in inputs]) for x in maps]
            features |= dict(zip(names, zip(*parts, strict=True), strict=True))
        return features

    def _from_cache(self, cache: FeatureCache, name: str, frames: Tensor) -> Features:
        kind = frames.device.type
        precision = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        keys = [cache.key(x, (self.sizes[name], self.training, kind, precision)) for x in frames]
        found = [cache.get(key) for key in keys]
        if missing := [index for index, maps in enumerate(found) if maps is None]:
            computed = self._compute({name: frames[missing]})[name]
            for index, maps in zip(missing, zip(*computed, strict=True), strict=True):
                cache.put(keys[index], maps)
                found[index] = list(maps)
        levels = zip(*filter(None, found), strict=True)
        return [
            torch.stack([x.permute(1, 2, 0) for x in level]).permute(0, 3, 1, 2) for level in levels
        ]

    def forward(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        cached = {
            name: self._from_cache(self.cache, name, frames)
            for name, frames in pixels.items()
            if self.cache is not None and name in self.frozen_for
        }
        features = cached | self._compute({n: x for n, x in pixels.items() if n not in cached})
        layout = torch.channels_last
        return {
            n: [x.float().contiguous(memory_format=layout) for x in features[n]] for n in pixels
        }


def _is_factor(size: InputSize) -> bool:
    return isinstance(size, int | float)
