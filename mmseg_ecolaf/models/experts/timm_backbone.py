"""Any of timm's networks as a backbone."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor
from torch.nn.functional import interpolate

from ...compat.checkpoints import read_checkpoint
from ...errors import InputError
from ..utils.maps import upsample
from ..utils.weights import check_match

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
# These families take only one size of input, unless they are told otherwise.
_ANY_SIZE_IF_ASKED = ("vit_", "deit", "eva", "test_vit")
_BLOCKS, _ODD_SIZE = (2, 5, 8, 11), (115, 149)


def _checked_indices(network: Any, name: str, given: Sequence[int] | None) -> list[int]:
    """By default every third of a transformer's first twelve blocks, or the last four stages."""
    count = len(getattr(network, "feature_info", None) or getattr(network, "blocks", ()))
    if not count:
        raise InputError(f"timm's {name} gives no feature maps. Choose another backbone.")
    default = _BLOCKS if count > max(_BLOCKS) else range(count)[-len(_BLOCKS) :]
    if given is not None and not all(-count <= index < count for index in given):
        raise InputError(f"{name} has {count} maps, so `out_indices` run from 0 to {count - 1}.")
    return list(default if given is None else given)


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Unlike MMSeg's ``TIMMBackbone``, it fetches weights only to train, so tests run offline.

    A network that takes only one size, such as Swin, gets every frame resized to it.

    Args:
        model_name: A name in timm.
        out_indices: The blocks or stages to return. By default, four.
        pretrained: Start from timm's weights.
        checkpoint_path: A file of those weights, instead of the download.
        class_token: Return a transformer's class token, as a map of one pixel.
        **kwargs: For ``timm.create_model``.
    """

    def __init__(
        self,
        model_name: str = DINOV2_SMALL,
        out_indices: Sequence[int] | None = None,
        pretrained: bool = True,
        checkpoint_path: str | None = None,
        class_token: bool = False,
        **kwargs: Any,
    ) -> None:
        import timm  # takes a second, which other models need not spend

        super().__init__()
        if ":" not in model_name and not timm.is_model(model_name):
            raise InputError(f"timm has no model '{model_name}'. `timm.list_models()` names them.")
        if "in_channels" in kwargs:  # as MMSeg calls it
            kwargs["in_chans"] = kwargs.pop("in_channels")
        self.pretrained, self.path, self.class_token = pretrained, checkpoint_path, class_token
        self.create: Any = partial(timm.create_model, model_name, num_classes=0, **kwargs)
        self.network: Any = self._for_any_size(model_name) or self.create()
        self.out_indices = _checked_indices(self.network, model_name, out_indices)
        size = kwargs.get("img_size", vars(self.network)["pretrained_cfg"]["input_size"][1:])
        if not hasattr(self.network, "forward_intermediates"):
            self.create = partial(self.create, features_only=True, out_indices=self.out_indices)
            self.network = self.create()
        self.normalises = "Hiera" not in type(self.network).__name__  # it refuses to
        free = self.create.keywords.get("dynamic_img_size") or self._takes_odd_sizes()
        self.only_size = None if free else timm.layers.to_2tuple(size)

    def _for_any_size(self, name: str) -> Any:
        """The network with that setting, or None if its family does not know it."""
        wishful = partial(self.create, **{"dynamic_img_size": True, **self.create.keywords})
        with suppress(TypeError):
            if name.startswith(_ANY_SIZE_IF_ASKED):
                network, self.create = wishful(), wishful
                return network
        return None

    @torch.no_grad()
    def _takes_odd_sizes(self) -> bool:
        """Tried, because timm's own record of it is wrong for some families."""
        try:
            self.network.eval()
            self._maps(torch.zeros(1, self.create.keywords.get("in_chans", 3), *_ODD_SIZE))
        except (AssertionError, RuntimeError, ValueError):
            return False
        finally:
            self.network.train()
        return True

    def init_weights(self) -> None:
        if self.path:
            weights = read_checkpoint(self.path)
            check_match(self.path, self.network, weights, "")
            self.network.load_state_dict(weights, strict=False)
        elif self.pretrained:
            self.network.load_state_dict(self._downloaded().state_dict())

    def _downloaded(self) -> Any:
        try:
            return self.create(pretrained=True)
        except Exception as error:  # the hub, timm and torch each have their own errors
            name, cause = self.create.args[0], str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"Could not download the weights of {name} ({cause}). "
                f"On a machine with a network, download model.safetensors from "
                f"https://huggingface.co/timm/{name}, and pass `--cfg-options "
                "model.backbone.checkpoint_path=model.safetensors`."
            ) from None

    def _maps(self, frames: Tensor) -> tuple[Tensor, ...]:
        if not hasattr(self.network, "forward_intermediates"):
            return tuple(self.network(frames))
        options = {"norm": self.normalises, "stop_early": True, "intermediates_only": True}
        options |= {"return_prefix_tokens": True} if self.class_token else {}
        outputs = self.network.forward_intermediates(frames, indices=self.out_indices, **options)
        if self.class_token:
            return tuple(tokens[:, 0, :, None, None] for _, tokens in outputs)
        return tuple(outputs)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        if self.only_size is None:
            return self._maps(frames)
        maps = self._maps(interpolate(frames, self.only_size, mode="bilinear"))
        strides = (self.only_size[0] // x.shape[2] for x in maps)
        grids = ([(n + stride - 1) // stride for n in frames.shape[2:]] for stride in strides)
        return maps if self.class_token else tuple(map(upsample, maps, grids))
