"""What every multi-sensor model shares, whether it segments or classifies."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError, not_finite
from ..failures import Failure, FailureInjector, Scenario
from ..results import Result, as_result
from ..sensors import Frames, Modalities
from ..sensors.modality import IGNORE
from .utils.audit import check_keys
from .utils.cache import Cache
from .utils.maps import Maps, stored, top_class
from .utils.weights import auditing_pretrained

Samples = Sequence[BaseDataElement]


@dataclass(frozen=True)
class Request:
    """The options of one prediction. A batch may carry them, as its ``request`` entry.

    Args:
        detail: ``scores`` is only what the scores read. ``maps`` has every map. ``experts`` adds
            each sensor's own probabilities, and ``panel`` only its labels, at the head's stride.
        cache: Where the networks' answers are kept, if they may be needed again.
        other_frames: For failures such as ``frozen``, another sample's frame for each sample.
        logits: Add the host's ``seg_logits``.
        unread: The maps that slide inference need not hold, such as ``probabilities``.
        blind: Skip the check, and so trust every sensor that is present.
    """

    detail: Literal["scores", "maps", "panel", "experts"] = "maps"
    cache: Cache = field(default_factory=Cache)
    other_frames: Mapping[Failure, Sequence[Tensor]] | None = None
    logits: bool = True
    unread: Collection[str] = ()
    blind: bool = False


def has_views(batch: Mapping[str, Any]) -> bool:
    """Under test-time augmentation, each entry of a batch is a list with an item for each view."""
    return not isinstance(batch["data_samples"][0], BaseDataElement)


def views_of(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not has_views(batch):
        return [dict(batch)]
    return [dict(zip(batch, view, strict=True)) for view in zip(*batch.values(), strict=True)]


def add_request(batch: dict[str, Any], **options: Any) -> None:
    """Set options of the batch's :class:`Request`."""
    views = views_of(batch)
    request = replace(views[0].get("request") or Request(), **options)
    batch["request"] = [request] * len(views) if has_views(batch) else request


def check_finite(maps: Maps, samples: Samples) -> None:
    # Probabilities are normalised, so one NaN spreads to every class.
    sums = (
        maps["probabilities" if "probabilities" in maps else "uncertainty"][:, :1].flatten(1).sum(1)
    )
    if not torch.compiler.is_compiling() and not sums.isfinite().all():
        sample = samples[int(sums.isfinite().int().argmin())]
        raise not_finite(sample.get("sample_id", "the frame"))


class SensorModel(BaseModel):
    """Splits a batch by sensor, drops sensors as ``test_cfg`` says, and checks its checkpoints."""

    modalities: Modalities
    num_classes: int
    test_cfg: dict[str, Any]
    # The host's data sample, and its fields for the predicted and the true labels.
    SAMPLE: type[BaseDataElement]
    LABEL_FIELDS: tuple[str, str]
    # Whether it takes frames of any size, as a segmentor does.
    ANY_SIZE: bool
    # The sensors whose networks do not train.
    frozen: tuple[str, ...] = ()

    @property
    def all_frozen(self) -> bool:
        return len(self.frozen) == len(self.modalities)

    def _configure_test(self, test_cfg: Mapping[str, Any] | None, *known: str) -> None:
        known = (*known, "drop_modalities", "failure", "failure_seed")
        self.test_cfg = ConfigDict(test_cfg or {})
        if unknown := sorted(set(self.test_cfg) - set(known)):
            raise InputError(f"test_cfg has no {unknown}. Choose from: {', '.join(known)}.")
        _ = self.scenario  # refuses a wrong sensor or failure before any data is read

    def init_weights(self) -> None:
        with auditing_pretrained(self):
            super().init_weights()

    @abstractmethod
    def maps(self, frames: Frames, request: Request) -> Maps:
        """Everything that the model predicts for a batch, ``probabilities`` first."""

    @abstractmethod
    def predict_frames(self, frames: Frames, samples: Samples, request: Request) -> list[Any]:
        """Put each sample's labels and maps on it."""

    def labels_of(self, sample: BaseDataElement, true: bool = False) -> Tensor:
        """A sample's predicted or true labels: ``(H, W)``, or a scalar for a classifier."""
        labels = sample.get(self.LABEL_FIELDS[true])
        return (labels if isinstance(labels, Tensor) else labels.data)[0]

    def result_of(self, sample: BaseDataElement) -> Result:
        """A predicted sample as plain arrays."""
        maps = {**stored(sample), "labels": self.labels_of(sample)[None]}
        if (experts := maps.pop("expert_probabilities", None)) is not None:
            experts = experts.unflatten(0, (-1, self.num_classes))
            skipped = experts.sum(1) == 0
            maps["expert_labels"] = top_class(experts, 1)[:, 0].masked_fill(skipped, IGNORE)
        arrays = {name: tensor.cpu().numpy() for name, tensor in maps.items()}
        missing, outside = sample.get("missing_modalities", ()), sample.get("outside")
        return as_result(arrays, self.modalities.names, missing, outside)

    @property
    def scenario(self) -> Scenario:
        """The failure that ``test_cfg`` asks for."""
        return Scenario.from_test_cfg(self.test_cfg, self.modalities)

    def injector(self, inputs: Tensor, samples: Samples, request: Request) -> FailureInjector:
        frames = Frames.split(inputs, samples, self.modalities)
        return FailureInjector(frames, samples, self.modalities, request.other_frames)

    def test_frames(self, inputs: Tensor, samples: Samples, request: Request) -> Frames:
        """A preprocessed batch as the networks get it, under the failure of ``test_cfg``."""
        return self.injector(inputs, samples, request)(self.scenario)

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        request, batch = data.get("request") or Request(), self.data_preprocessor(data, False)
        return self.predict(batch["inputs"], batch["data_samples"], request)

    def val_step(self, data: dict[str, Any]) -> list[Any]:
        return self.test_step(data)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        stored = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        check_keys(stored, self.state_dict())
        super()._load_from_state_dict(state_dict, prefix, *args)


def unwrap(model: Any) -> Any:
    """The :class:`SensorModel` inside any DDP and TTA wrappers."""
    while not isinstance(model, SensorModel):
        if not hasattr(model, "module"):
            raise InputError(
                f"{type(model).__name__} knows nothing of sensors. Wrap it: "
                "model=dict(type='StackedSegmentor', modalities=..., segmentor=dict(...))."
            )
        model = model.module
    return model
