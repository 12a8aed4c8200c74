"""A light head for each sensor, on one frozen backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError
from ...sensors import Modalities
from .base import Experts, Features, Parts, WrapHead, by_sensor
from .separate import own_parts
from .shared_backbone import InputSize, SharedBackbone


def fitted_head(head: Parts, widths: list[int], channels: int) -> dict[str, Any]:
    """Our heads are told their inputs. A stock head's config states them."""
    if head["type"] == "FineHead":
        return {**head, "in_channels": widths, "pixel_channels": channels}
    return {**head, "in_channels": widths} if head["type"] == "NeighbourHead" else dict(head)


@MODELS.register_module()
class SharedExperts(Experts):
    """The model's ``backbone`` is built once and frozen. Each sensor has its own ``decode_head``.

    Args:
        modalities: The sensors. The model passes on this and the next three.
        parts: Its ``backbone`` and ``decode_head``.
        overrides: Its changes to the head for single sensors.
        wrap_head: Turns a stock head's config into the one to build.
        input_size: What the backbone gets: a factor on the frame's size, or (height, width). It is
            rounded to whole patches. A dict gives one for each sensor.
        adapter_rank: Train low-rank changes to the backbone for each sensor, or a dict of ranks.
            The features of a sensor with adapters cannot be cached.
    """

    def __init__(
        self,
        modalities: Sequence[Any],
        parts: Parts,
        overrides: Mapping[str, Parts],
        wrap_head: WrapHead,
        input_size: InputSize | Mapping[str, InputSize] = 1.0,
        adapter_rank: int | Mapping[str, int] = 0,
    ) -> None:
        super().__init__()
        own = {key for override in overrides.values() for key in override}
        if unshared := sorted({*parts} - {"backbone", "decode_head"} | own - {"decode_head"}):
            raise InputError(
                f"SharedExperts has one backbone and a head for each sensor, so it cannot take "
                f"this {unshared[0]}. Remove it, or base the config on separate experts."
            )
        self.modalities = Modalities(modalities)
        self.shared = SharedBackbone(self.modalities, parts["backbone"], input_size, adapter_rank)
        widths, heads, self.takes_pixels = self.shared.widths(self.modalities[0].name), {}, {}
        for sensor in self.modalities:
            head = own_parts(parts, overrides.get(sensor.name))["decode_head"]
            config = fitted_head(head, widths, sensor.channels)
            heads[sensor.name] = MODELS.build(wrap_head(config))
            self.takes_pixels[sensor.name] = "pixel_channels" in config
        self.heads = by_sensor(heads)
        self.align_corners = getattr(heads[self.modalities[0].name], "align_corners", False)

    def features(self, pixels: Mapping[str, Tensor]) -> dict[str, Features]:
        return {
            name: [*maps, pixels[name]] if self.takes_pixels[name] else maps
            for name, maps in self.shared(pixels).items()
        }

    def head(self, name: str) -> Any:
        return self.heads[name]

    def modules_of(self, name: str) -> list[nn.Module]:
        return [own[name] for own in (self.heads, self.shared.adapters) if name in own]

    def compile_networks(self, mode: str | None = None) -> None:
        for head in self.heads.values():
            head.head.compile(mode=mode)
        self.shared.backbone.compile(mode=mode)
