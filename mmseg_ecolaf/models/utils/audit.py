"""Refusing the weights of another model."""

from collections.abc import Mapping

from torch import Tensor

from ...errors import InputError

SAME_CONFIG = "Use the config that it was trained with."
_REUSE = (
    f"{SAME_CONFIG} To reuse part of it, give that part "
    "init_cfg=dict(type='Pretrained', checkpoint=..., prefix=...)."
)
# The stages that training can add to finished experts, and that a config may leave out.
ADDABLE = ("check.", "fusion.trust.", "read_out.")
_UNUSED_IN_PREDICTION = {"auxiliary_head", "loss_decode", "num_batches_tracked"}


def check_keys(stored: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> None:
    """mmengine would only warn, and then score the layers that it left random."""
    for key in (
        key for key in {**own, **stored} if _UNUSED_IN_PREDICTION.isdisjoint(key.split("."))
    ):
        if key not in stored and key.startswith(ADDABLE):
            raise InputError(
                f"The config has gates or a calibrator ({key}), but the checkpoint has "
                f"none. {SAME_CONFIG} Or fit them to it first (docs/robust.md)."
            )
        if key not in stored or (key not in own and not key.startswith(ADDABLE)):
            raise InputError(
                "The checkpoint is of another model, or for other sensors: it "
                f"{'also has' if key in stored else 'lacks'} {key}. {_REUSE}"
            )
        if key in own and stored[key].shape != own[key].shape:
            raise InputError(
                f"The checkpoint was made for other classes, channels or layers: {key} is "
                f"{tuple(stored[key].shape)} there and {tuple(own[key].shape)} here. {_REUSE}"
            )
