"""One stock network for each sensor."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import ConfigDict
from mmengine.model import ModuleDict
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmseg.models import EncoderDecoder

from ...compat.private import auxiliary_losses, merged
from ...errors import InputError
from ...sensors import Modalities
from ..utils.inputs import fit_input, repeat_channels, widened
from .base import Experts, Features, Parts, WrapHead, by_sensor
from .batched import can_batch, run_together

PART_NAMES = ("backbone", "neck", "decode_head", "auxiliary_head")


def own_parts(parts: Parts, override: Parts | None) -> ConfigDict:
    if unknown := set(override or ()) - set(PART_NAMES):
        raise InputError(f"An override may hold {', '.join(PART_NAMES)}; not {sorted(unknown)}.")
    return merged(parts, override or {})


def _network(
    channels: int, parts: Parts, wrap_head: WrapHead, standard_layout: bool
) -> EncoderDecoder:
    backbone, width = widened(parts["backbone"], channels)
    auxiliary = parts.get("auxiliary_head")
    if isinstance(auxiliary, list):
        auxiliary = [wrap_head(head) for head in auxiliary]
    elif auxiliary is not None:
        auxiliary = wrap_head(auxiliary)
    network = EncoderDecoder(
        backbone, wrap_head(parts["decode_head"]), parts.get("neck"), auxiliary
    )
    fit_input(network, network.backbone, width, standard_layout)
    return network


@MODELS.register_module()
class SeparateExperts(Experts, ModuleDict):
    """A copy of the stock network for each sensor, as in the paper.

    Args:
        modalities: The sensors. The model passes on this and the other arguments.
        parts: Its ``backbone``, ``neck``, ``decode_head`` and ``auxiliary_head``.
        overrides: Its changes to those for single sensors.
        wrap_head: Turns a stock head's config into the one to build.
        batched: Run like backbones as one call. It is meant for a GPU, and untested there.
    """

    def __init__(
        self,
        modalities: Sequence[Any],
        parts: Parts,
        overrides: Mapping[str, Parts],
        wrap_head: WrapHead,
        batched: bool = False,
    ) -> None:
        super().__init__()
        # Folding batch norm would fix one backbone's weights into the call that all of them share.
        self.runs_batched = self.keep_unfolded = batched
        self.modalities = Modalities(modalities)
        networks = {
            s.name: _network(
                s.channels, own_parts(parts, overrides.get(s.name)), wrap_head, batched
            )
            for s in self.modalities
        }
        by_sensor(networks, into=self)
        self.align_corners = networks[self.modalities[0].name].align_corners

    def features(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        networks = [self[name] for name in pixels]
        backbones = [network.backbone for network in networks]
        alike = self.runs_batched and len({len(x) for x in pixels.values()}) == 1
        if not (alike and can_batch(backbones)):
            return {name: self[name].extract_feat(frames) for name, frames in pixels.items()}
        inputs = [repeat_channels(x, backbones[0].input_width) for x in pixels.values()]
        found = zip(pixels, networks, run_together(backbones, inputs), strict=True)
        return {name: own.neck(maps) if own.with_neck else maps for name, own, maps in found}

    def head(self, name: str) -> Any:
        return self[name].decode_head

    def modules_of(self, name: str) -> list[nn.Module]:
        return [self[name]]

    def auxiliary_losses(self, name: str, features: Features, samples: Any) -> dict[str, Tensor]:
        has_head = self[name].with_auxiliary_head
        return auxiliary_losses(self[name], features, samples) if has_head else {}

    def compile_networks(self, mode: str | None = None) -> None:
        for network in self.values():
            network.backbone.compile(mode=mode)
            network.decode_head.head.compile(mode=mode)
