"""Any of timm's networks as a backbone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from ...compat.checkpoints import read_checkpoint
from ...errors import InputError
from ..utils.weights import check_match

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
# These families take only one size of input, unless they are told otherwise.
_FIXED_SIZE = ("vit_", "deit", "eva", "test_vit")


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Unlike MMSeg's ``TIMMBackbone``, it fetches weights only to train, so tests run offline.

    Args:
        model_name: A name in timm.
        out_indices: The blocks or stages to return.
        pretrained: Start from timm's weights.
        checkpoint_path: A file of those weights, instead of the download.
        class_token: Return a transformer's class token, as a map of one pixel.
        **kwargs: For ``timm.create_model``.
    """

    def __init__(
        self,
        model_name: str = DINOV2_SMALL,
        out_indices: Sequence[int] = (2, 5, 8, 11),
        pretrained: bool = True,
        checkpoint_path: str | None = None,
        class_token: bool = False,
        **kwargs: Any,
    ) -> None:
        import timm  # takes a second, which other models need not spend

        super().__init__()
        if model_name.startswith(_FIXED_SIZE):
            kwargs.setdefault("dynamic_img_size", True)
        self.create = partial(timm.create_model, model_name, num_classes=0, **kwargs)
        self.network: Any = self.create()
        self.out_indices = list(out_indices)
        self.pretrained, self.path, self.class_token = pretrained, checkpoint_path, class_token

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

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        options = {"norm": True, "stop_early": True, "intermediates_only": True}
        options |= {"return_prefix_tokens": True} if self.class_token else {}
        outputs = self.network.forward_intermediates(frames, self.out_indices, **options)
        if self.class_token:
            return tuple(tokens[:, 0, :, None, None] for _, tokens in outputs)
        return tuple(outputs)
