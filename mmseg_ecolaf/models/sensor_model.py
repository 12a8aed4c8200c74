"""What every multi-sensor model shares, whether it segments or classifies."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError
from ..sensors.modality import Modalities
from .utils.maps import Maps
from .utils.weights import auditing_pretrained
from .view import Replay, Scenario, View

SAME_CONFIG = "Use the config that it was trained with."
_REUSE = (
    "Use the config that it was trained with. To reuse part of it, give that part "
    "init_cfg=dict(type='Pretrained', checkpoint=..., prefix=...)."
)


def check_finite(maps: Maps, samples: Sequence[BaseDataElement]) -> None:
    # Probabilities are normalised, so one NaN spreads to every class.
    sums = maps["probabilities"][:, :1].flatten(1).sum(1)
    if not torch.compiler.is_compiling() and not sums.isfinite().all():
        sample = samples[int(sums.isfinite().int().argmin())]
        raise InputError(
            f"The prediction for '{sample.get('sample_id', 'the frame')}' is not finite. Check its "
            "values, try without half precision, or use a checkpoint from before the loss diverged."
        )


class SensorModel(BaseModel):
    """Drops sensors as ``test_cfg`` says, replays batches, and refuses foreign checkpoints."""

    modalities: Modalities
    num_classes: int
    test_cfg: dict[str, Any]
    # Set by MissingModalityHook for the length of one loop.
    replay: Replay | None = None
    # Names of the parts that a checkpoint may lack, because training can add them.
    OPTIONAL_PARTS: tuple[str, ...] = ()

    def _configure_test(self, test_cfg: Mapping[str, Any] | None, *known: str) -> None:
        known = (*known, "drop_modalities", "failure", "failure_seed", "explain")
        self.test_cfg = ConfigDict(test_cfg or {})
        if unknown := sorted(set(self.test_cfg) - set(known)):
            raise InputError(f"test_cfg has no {unknown}. Choose from: {', '.join(known)}.")
        _ = self.scenario  # refuses a wrong sensor or failure before any data is read

    def init_weights(self) -> None:
        with auditing_pretrained(self):
            super().init_weights()

    @abstractmethod
    def view_maps(self, view: View) -> Maps:
        """Everything that the model predicts for a batch."""

    @property
    def replaying(self) -> bool:
        """Whether this pass is only scored, so that it can skip what no score needs."""
        return self.replay is not None and self.replay.scenario is not None

    @property
    def explains(self) -> bool:
        """Whether to add each expert's own probabilities."""
        return bool(self.test_cfg.get("explain")) and not self.replaying

    @property
    def scenario(self) -> Scenario:
        """The failure that ``test_cfg`` asks for."""
        return Scenario.from_test_cfg(self.test_cfg, self.modalities)

    def test_view(self, inputs: Tensor, samples: Sequence[BaseDataElement]) -> View:
        scenario = (self.replay and self.replay.scenario) or self.scenario
        return View(inputs, samples, self.modalities, scenario, self.replay)

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        if self.replay is None:
            return super().test_step(data)
        # The loop keeps the batch alive, so identity tells its TTA views apart.
        memory = self.replay.current = self.replay.views.setdefault(id(data["inputs"]), {})
        if "batch" not in memory:
            memory["batch"] = self.data_preprocessor(data, False)
        samples = [sample.new() for sample in memory["batch"]["data_samples"]]
        return self(memory["batch"]["inputs"], samples, mode="predict")

    def val_step(self, data: dict[str, Any]) -> list[Any]:
        return self.test_step(data)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # mmengine would only warn, and then score the layers that it left random.
        stored = {key.removeprefix(prefix): value for key, value in state_dict.items()}
        experts = dict.fromkeys(key.split(".")[1] for key in stored if key.startswith("experts."))
        if experts and hasattr(self, "experts") and set(experts) != set(self.experts):
            raise InputError(
                f"The checkpoint was made for the sensors {list(experts)}, but the config has "
                f"{self.modalities.names}. {_REUSE}"
            )
        for key, value in self.state_dict().items():
            if key not in stored:
                if set(key.split(".")).isdisjoint((*self.OPTIONAL_PARTS, "num_batches_tracked")):
                    raise InputError(
                        f"The checkpoint is of another model: it lacks {key}. {_REUSE}"
                    )
            elif stored[key].shape != value.shape:
                raise InputError(
                    f"The checkpoint was made for other classes, channels or layers: {key} is "
                    f"{tuple(stored[key].shape)} there and {tuple(value.shape)} here. {_REUSE}"
                )
        super()._load_from_state_dict(state_dict, prefix, *args)


def unwrap(model: Any) -> Any:
    """The :class:`SensorModel` inside any DDP and TTA wrappers."""
    while not isinstance(model, SensorModel):
        if not hasattr(model, "module"):
            raise InputError(
                f"{type(model).__name__} knows nothing of sensors. Use ECoLaF, EarlyFusion or "
                "LateFusion, or base the config on MMSeg's own runtime."
            )
        model = model.module
    return model
