"""A stock decode head with one more output, for Ω."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from ... import belief
from ...belief.loss import PROBABILITY_FLOOR
from ...belief.mass import EPSILON
from ...errors import InputError
from ..utils.maps import upsample
from .balanced_loss import BalancedLoss

# These need no full-size map of every class.
_ON_THE_MASS = (CrossEntropyLoss, BalancedLoss)
_PROTOCOL = ("loss", "predict", "loss_by_feat", "predict_by_feat")


def stack_labels(samples: Sequence[SegDataSample]) -> Tensor:
    return torch.cat([sample.gt_sem_seg.data for sample in samples])


def _as_list(losses: Any) -> list[Any]:
    return list(losses) if isinstance(losses, list | tuple | nn.ModuleList) else [losses]


def with_default_losses(head: Mapping[str, Any]) -> dict[str, Any]:
    """A head's config in which cross-entropy leaves ignored pixels out, and losses know K."""
    config = copy.deepcopy(dict(head))
    config["loss_decode"] = _as_list(config.get("loss_decode") or {"type": "CrossEntropyLoss"})
    for loss in config["loss_decode"]:
        if loss["type"] == "CrossEntropyLoss":
            loss.setdefault("avg_non_ignore", True)
        elif loss["type"] == "BalancedLoss":
            loss["num_classes"] = config["num_classes"]
    return config


def stock_head(head: Mapping[str, Any]) -> Mapping[str, Any]:
    return head["head"] if head["type"] == "EvidentialHead" else head


def evidential(eps: float, terms: int) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """The function that makes a stock head's config evidential."""
    return lambda head: {
        "type": "EvidentialHead",
        "head": stock_head(head),
        "eps": eps,
        "terms": terms,
    }


def _check_protocol(name: Any) -> None:
    cls = MODELS.get(name) if isinstance(name, str) else name
    if cls is not None and any(
        getattr(cls, method, None) is not getattr(BaseDecodeHead, method) for method in _PROTOCOL
    ):
        raise InputError(
            f"{cls.__name__} has its own way to compute losses or predictions, so it cannot be "
            "made evidential. Use a head that returns one map of logits, such as FCNHead, "
            "DepthwiseSeparableASPPHead, UPerHead or SegformerHead."
        )


def _check_loss(loss: nn.Module) -> None:
    if getattr(loss, "use_sigmoid", False) or getattr(loss, "loss_type", None) == "binary":
        raise InputError(
            f"{type(loss).__name__} treats each class on its own, but an evidential head gives "
            "log-probabilities that sum to 1, so it would train wrongly. Use a softmax loss: "
            "CrossEntropyLoss, LovaszLoss, or DiceLoss with use_sigmoid=False."
        )


@MODELS.register_module()
class EvidentialHead(BaseModule):
    """Wraps a stock head so that it predicts masses. Its logits are log DSmP probabilities.

    Args:
        head: The stock head's config, with ``num_classes`` = K. Its losses, sampler,
            ``ignore_index`` and ``align_corners`` apply.
        eps: ε of DSmP.
        terms: How many sets of K + 1 logits the fusion wants. The first is the expert's own.
    """

    def __init__(self, head: Mapping[str, Any], eps: float = EPSILON, terms: int = 1) -> None:
        super().__init__()
        _check_protocol(head["type"])
        config = with_default_losses(head)
        self.num_classes = self.out_channels = config["num_classes"]
        if self.num_classes < 2:
            raise InputError("An evidential head needs `num_classes` of 2 or more.")
        config.pop("out_channels", None)
        self.head = MODELS.build({**config, "num_classes": terms * (self.num_classes + 1)})
        self.eps, self.align_corners = eps, self.head.align_corners
        self.losses = _as_list(self.head.loss_decode)
        weights = [getattr(loss, "class_weight", None) for loss in self.losses]
        for index, (loss, weight) in enumerate(zip(self.losses, weights, strict=True)):
            _check_loss(loss)
            if weight is not None and len(weight) != self.num_classes:
                raise InputError(f"`class_weight` needs {self.num_classes} values, none for Ω.")
            weight = None if weight is None else torch.tensor(weight, dtype=torch.float32)
            self.register_buffer(f"class_weight_{index}", weight, persistent=False)

    def logits(self, features: Sequence[Tensor]) -> Tensor:
        """The stock head's output, with Ω last."""
        return self.head(features).contiguous()

    def mass(self, features: Sequence[Tensor]) -> Tensor:
        """``(N, K+1, h, w)`` in float32, at the head's own resolution."""
        return belief.from_logits(self.logits(features)[:, : self.num_classes + 1])

    def log_probabilities(self, mass: Tensor, size: Sequence[int]) -> Tensor:
        probabilities = belief.dsmp(upsample(mass, size, self.align_corners), self.eps)
        return (probabilities + PROBABILITY_FLOOR).log()

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        mass = self.mass(features)
        return self.log_probabilities(mass, mass.shape[2:])

    def predict(
        self, features: Sequence[Tensor], metas: list[dict[str, Any]], test_cfg: Any = None
    ) -> Tensor:
        size = metas[0]["img_shape"]
        if not isinstance(size, torch.Size):  # stock slide inference marks a window this way
            size = metas[0].get("pad_shape", size)
        return self.log_probabilities(self.mass(features), size[:2])

    def loss(
        self, features: Sequence[Tensor], samples: Sequence[SegDataSample], train_cfg: Any = None
    ) -> dict[str, Tensor]:
        return self.loss_by_mass(self.mass(features), stack_labels(samples))

    def loss_by_mass(self, mass: Tensor, label: Tensor) -> dict[str, Tensor]:
        """The configured losses of a mass map against labels ``(N, H, W)``."""
        sampler, ignore = self.head.sampler, self.head.ignore_index
        logits = weight = None
        if sampler is not None or any(type(loss) not in _ON_THE_MASS for loss in self.losses):
            logits = self.log_probabilities(mass, label.shape[1:])
        if sampler is not None:
            weight = sampler.sample(logits, label[:, None])
        values: dict[str, Any] = {}
        for index, loss in enumerate(self.losses):
            if type(loss) is CrossEntropyLoss:
                value = self._cross_entropy(index, mass, label, weight)
            elif type(loss) is BalancedLoss and sampler is None:
                value = loss.of_probabilities(belief.dsmp(mass, self.eps), label, ignore)
            else:
                value = loss(logits, label, weight=weight, ignore_index=ignore)
            values[loss.loss_name] = values.get(loss.loss_name, 0) + value
        return values

    def _cross_entropy(
        self, index: int, mass: Tensor, label: Tensor, weight: Tensor | None
    ) -> Tensor:
        """The value of a stock ``CrossEntropyLoss``, without a full-size map of every class."""
        loss, ignore = self.losses[index], self.head.ignore_index
        class_weight = getattr(self, f"class_weight_{index}")
        options = {"eps": self.eps, "ignore_index": ignore, "align_corners": self.align_corners}
        plain_mean = loss.avg_non_ignore and loss.reduction == "mean"
        if plain_mean and weight is None and class_weight is None:
            return loss.loss_weight * belief.dsmp_nll(mass, label, **options)
        nll, valid = belief.dsmp_pixel_nll(mass, label, **options), label != ignore
        counted = valid.float() if class_weight is None else class_weight[label * valid] * valid
        total = (nll * counted * (1 if weight is None else weight)).sum()
        if plain_mean:
            total = total / counted.sum().clamp_min(1e-12)
        elif loss.reduction == "mean":
            total = total / (counted.sum() + (~valid).sum())
        return loss.loss_weight * total
