"""Classifiers with a stream for each sensor."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor, ModuleDict
from torch import Tensor, nn

from mmpretrain.models import BaseClassifier
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample

from .. import belief
from ..errors import InputError
from ..models.segmentors.ecolaf import FusionSettings
from ..models.sensor_model import SensorModel, check_finite
from ..models.utils.maps import Maps
from ..models.utils.weights import without_pretrained
from ..models.view import View
from ..sensors.modality import Modalities, from_settings
from ..sensors.normalize import SensorNormalizer, flipped_axes
from .streams import CrossModalAttention, Stream, StreamSettings

_JOINS = ("concat", "attention_add", "attention_concat")


class _Preprocessor(BaseDataPreprocessor):
    def __init__(self, modalities: Modalities) -> None:
        super().__init__(non_blocking=True)
        self.normalize = SensorNormalizer(modalities)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        pairs = zip(self.cast_data(data["inputs"]), data["data_samples"], strict=True)
        images = [self.normalize(image, flipped_axes(sample.metainfo)) for image, sample in pairs]
        return {"inputs": torch.stack(images), "data_samples": data["data_samples"]}


class SensorClassifier(SensorModel, BaseClassifier):
    """What the classifiers share.

    Args:
        modalities: The sensors, as handed to the dataset.
        stream: The settings of :class:`StreamSettings`, for every sensor.
        from_scratch: Load no pretrained weights.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        stream: Mapping[str, Any],
        num_classes: int,
        from_scratch: bool = False,
        test_cfg: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        sensors = Modalities(modalities)
        super().__init__(init_cfg=init_cfg, data_preprocessor=_Preprocessor(sensors))
        self.modalities, self.num_classes = sensors, num_classes
        stream = without_pretrained(stream) if from_scratch else stream
        self.stream = from_settings(StreamSettings, stream, "`model.stream`")
        self.experts = ModuleDict({s.name: Stream(s.channels, self.stream) for s in sensors})
        self._configure_test(test_cfg)

    @abstractmethod
    def view_loss(self, view: View, label: Tensor) -> Tensor:
        """The mean loss of a training batch."""

    def forward(
        self, inputs: Tensor, data_samples: list[DataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        samples = data_samples or [DataSample() for _ in inputs]
        if mode == "loss":
            label = torch.cat([sample.gt_label for sample in samples]).to(inputs.device)
            return {"loss": self.view_loss(View(inputs, samples, self.modalities), label)}
        maps = self.view_maps(self.test_view(inputs, samples))
        if mode == "tensor":
            return maps["probabilities"].log()
        # A few numbers a sample: one copy now spares the device a wait for each later.
        maps = {name: values.cpu() for name, values in maps.items()}
        check_finite(maps, samples)
        probabilities = maps.pop("probabilities")
        for index, sample in enumerate(samples):
            sample.set_pred_score(probabilities[index]).set_pred_label(
                probabilities[index].argmax()
            )
            sample.set_data({name: values[index] for name, values in maps.items()})
        return samples


@MODELS.register_module()
class JointClassifier(SensorClassifier):
    """The paper's five rows: one head on one stream, or on two joined. An absent sensor is zeroed.

    Args:
        head: ``SoftmaxHead`` or ``DirichletHead``.
        join: ``concat``; or ``attention_add`` or ``attention_concat``, where the first sensor
            gives the queries and the second the keys and values.
    """

    def __init__(self, head: Mapping[str, Any], join: str = "concat", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if join not in _JOINS or (join != "concat" and len(self.modalities) != 2):
            raise InputError(f"`join` is one of {_JOINS}, and attention takes two sensors.")
        self.join = join
        if join != "concat":
            self.attention = CrossModalAttention(self.stream.channels)
        if join == "attention_add":  # the sum goes through the first neck
            self.experts[self.modalities[1].name].neck = None
        width = self.stream.width * (1 if join == "attention_add" else len(self.modalities))
        self.head = MODELS.build({**head, "features": width, "num_classes": self.num_classes})

    def _features(self, view: View) -> Tensor:
        streams = list(self.experts.values())
        maps = [
            view.answer(sensor, stream).expand(view.batch, -1, -1, -1)
            for sensor, stream in zip(self.modalities, streams, strict=True)
        ]
        if self.join != "concat":
            maps[1] = self.attention(*maps)
        if self.join == "attention_add":
            return streams[0].neck(maps[0] + maps[1])
        return torch.cat([s.neck(x) for s, x in zip(streams, maps, strict=True)], dim=1)

    def view_maps(self, view: View) -> Maps:
        return self.head(self._features(view))

    def view_loss(self, view: View, label: Tensor) -> Tensor:
        return self.head.loss(self._features(view), label)


@MODELS.register_module()
class EvidentialLateClassifier(SensorClassifier):
    """ECoLaF on whole images: each stream gives a mass, and an absent one is left out.

    Args:
        fusion: As in ``ECoLaF``.
    """

    def __init__(self, fusion: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fusion = from_settings(FusionSettings, fusion or {}, "`model.fusion`")
        heads = {name: nn.Linear(self.stream.width, self.num_classes + 1) for name in self.experts}
        self.heads = ModuleDict(heads)

    def _mass(self, name: str, frames: Tensor) -> Tensor:
        stream = self.experts[name]
        return belief.from_logits(self.heads[name](stream.neck(stream(frames))))

    def _fuse(self, masses: list[Tensor], view: View) -> belief.Fusion:
        discount, lam, trust = self.fusion.discount, self.fusion.lam, view.full_presence()
        mass, conflict, reliability = belief.fuse(masses, discount=discount, lam=lam, trust=trust)
        return belief.Fusion(mass, conflict * trust, reliability)

    def view_maps(self, view: View) -> Maps:
        blank = belief.vacuous_like(view.inputs.new_zeros(1, self.num_classes + 1))
        answers = (view.ask(s, partial(self._mass, s.name)) for s in self.modalities)
        masses = [(blank if mass is None else mass).expand(view.batch, -1) for mass in answers]
        mass, conflict, reliability = self._fuse(masses, view)
        maps = belief.read_out(mass, self.fusion.eps)
        maps |= {"conflict": conflict, "reliability": reliability}
        if self.explains:
            own = [belief.dsmp(expert, self.fusion.eps) for expert in masses]
            maps["expert_probabilities"] = torch.cat(own, dim=1)
        return maps

    def view_loss(self, view: View, label: Tensor) -> Tensor:
        masses = [self._mass(sensor.name, view.stand_ins(sensor)) for sensor in self.modalities]
        mass = self._fuse(masses, view).mass[..., None, None]
        return belief.dsmp_nll(mass, label[:, None, None], eps=self.fusion.eps, ignore_index=-1)
