"""The whole robustness table from one pass over the data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from mmengine.dist import get_dist_info
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..failures import Failure, Scenario
from ..models.base import add_request, has_views, unwrap, views_of
from ..models.check.base import Check
from ..models.utils.cache import AnswerCache
from ..sensors.modality import IGNORE
from ..sensors.normalize import flipped_axes
from .overlap import Absent
from .plan import curve_failures, plan, plan_curves
from .scorer import scorer_for
from .tally import auroc

DEFAULT_FAILURES = ("zeroed", "removed")


def _first_view(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


class Sweep:
    """A sweep in steps, for a loop that runs the plain prediction itself.

    For each batch, call :meth:`prepare`, then the model's ``test_step``, then :meth:`add`. The
    arguments are those of :func:`sweep`; and ``curves``, as in ``MissingModalityHook``.
    """

    def __init__(
        self,
        model: Any,
        failures: str | Sequence[str] = DEFAULT_FAILURES,
        subsets: Sequence[str] | None = None,
        dataset: Any = None,
        ignore: int = IGNORE,
        absent: Absent = None,
        curves: str | Sequence[str] = (),
    ) -> None:
        self.model, self.dataset, self.seen = unwrap(model), dataset, 0
        while not hasattr(model, "merge_preds") and model is not self.model:  # DDP
            model = model.module
        self.merge_views = getattr(model, "merge_preds", None)
        self.own = self.model.scenario
        listed = [Failure.parse(f) for f in ([failures] if isinstance(failures, str) else failures)]
        self.plan = plan(self.model.modalities, self.own, listed, subsets)
        checks = type(getattr(self.model, "check", None)) not in (Check, type(None))
        self.points = plan_curves(self.model.modalities, self.own, curve_failures(curves), checks)
        planned = chain(*self.plan.values(), *self.points)
        self.scenarios = [s for s in dict.fromkeys(planned) if s not in (self.own, None)]
        self.scorer, self.cache = scorer_for(self.model, ignore, absent), AnswerCache()

    def _other_frame(self, failure: Failure, sample: BaseDataElement) -> Tensor:
        """It depends on the sample alone, whatever the batch and the rank."""
        other = self.dataset[failure.other_index(sample.sample_idx, len(self.dataset))]
        preprocessor = self.model.data_preprocessor
        frame = preprocessor.normalize(_first_view(other["inputs"]).to(preprocessor.device))
        return frame.flip(flipped_axes(_first_view(other["data_samples"]).metainfo))

    def prepare(self, batch: dict[str, Any]) -> None:
        """Hand the batch the cache, so that the plain prediction's answers are kept."""
        add_request(batch, cache=self.cache)
        if len(self.dataset or ()) > 1:
            samples = views_of(batch)[0]["data_samples"]
            failures = {scenario.failure for scenario in (self.own, *self.scenarios)}
            needy = (failure for failure in failures if failure.mode.needs_other_frame)
            others = {
                failure: [self._other_frame(failure, s) for s in samples] for failure in needy
            }
            add_request(batch, other_frames=others)

    def _counted(self, size: int) -> int:
        """How many of the next samples count. A sampler pads with repeats until ranks divide it."""
        rank, ranks = get_dist_info()
        first, self.seen = self.seen, self.seen + size
        if self.dataset is None:
            return size
        return max(0, len(range(rank, len(self.dataset), ranks)) - first)

    def add(self, batch: dict[str, Any], outputs: Sequence[BaseDataElement]) -> None:
        """Score the plain ``outputs``, and the batch under every other scenario."""
        count = self._counted(len(outputs))
        self.scorer.add(self.own, outputs[:count], plain=True)
        request = replace(views_of(batch)[0]["request"], detail="scores")
        views = [self.model.data_preprocessor(view, False) for view in views_of(batch)]
        injectors = [self.model.injector(v["inputs"], v["data_samples"], request) for v in views]
        for scenario in self.scenarios:
            request = replace(request, blind=scenario.blind)
            predicted = [
                self.model.predict_frames(fail(scenario), [s.new() for s in fail.samples], request)
                for fail in injectors
            ]
            if has_views(batch) and self.merge_views is not None:
                predicted = [self.merge_views(list(zip(*predicted, strict=True)))]
            self.scorer.add(scenario, predicted[0][:count], plain=False)
            del predicted  # before the next is computed
        self.cache.next_batch()

    def scores(self) -> dict[str, Any]:
        """The result of :func:`sweep`. Every rank must call it, once."""
        self.scorer.gather()
        entries = {}
        for failure, scenarios in self.plan.items():
            subsets = {s.subset(self.model.modalities): self.scorer.scores(s) for s in scenarios}
            entry = {"failure": failure.name, "severity": failure.severity, "subsets": subsets}
            if failure in self.scorer.tallies:
                entry["health_auroc"] = auroc(self.scorer.tallies[failure].sums["health"])
            entries[failure.label] = entry
        return entries

    def curves(self) -> list[dict[str, Any]]:
        """Each point of the curves, as in ``docs/formats.md``. Call :meth:`scores` first."""

        def score(scenario: Scenario | None) -> float | None:
            return None if scenario is None else self.scorer.scores(scenario)[self.scorer.METRIC]

        points = []
        for checked, blind, removed in self.points:
            scores, failure = self.scorer.scores(checked), checked.failure
            point = {"failure": failure.name, "severity": failure.severity}
            point |= {"sensor": "+".join(checked.failed), "score": scores[self.scorer.METRIC]}
            point |= {"blind": score(blind), "removed": score(removed)}
            points.append(
                point | {k: scores[k] for k in ("ece", "alarms", "disputes") if k in scores}
            )
        return points


@torch.no_grad()
def sweep(
    model: Any,
    batches: Iterable[dict[str, Any]],
    failures: str | Sequence[str] = DEFAULT_FAILURES,
    subsets: Sequence[str] | None = None,
    ignore: int = IGNORE,
    absent: Absent = None,
) -> dict[str, Any]:
    """Score every subset of sensors under each failure. An expert runs once for each input.

    Args:
        model: Any sensor model, or a TTA wrapper around one. It is put in eval mode.
        batches: Such as a ``DataLoader``, whose dataset the failure ``frozen`` needs.
        failures: Failure modes, as ``name`` or ``name:severity``.
        subsets: The survivors to score, such as ``rgb+depth``. By default, all non-empty subsets.
        ignore: The label that does not count.
        absent: The IoU of an absent class. None leaves it out of the mean, and ``"unlabelled"``
            does so even if it is predicted.

    Returns:
        The scores, as in ``result["zeroed"]["subsets"]["rgb+depth"]["mIoU"]``.
    """
    run = Sweep(model.eval(), failures, subsets, getattr(batches, "dataset", None), ignore, absent)
    for batch in map(dict, batches):
        run.prepare(batch)
        run.add(batch, model.test_step(batch))
    return run.scores()
