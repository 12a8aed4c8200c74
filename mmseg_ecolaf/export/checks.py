"""Comparing an exported file with the model that it came from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..failures import Failure, FailureContext
from ..inference.onnx import PRESENCE, open_session
from ..models.base import SensorModel
from ..sensors import Frames, Modalities
from .trace import Feed, Graph, example, raw_values

LEAST_AGREEMENT = 0.999
# What lower precision may cost: in points of accuracy, as the model's own probabilities expect it;
# in their mean over the classes, so that a rare one cannot vanish; and in a sensor's mean health.
MOST_LOST, _MOST_LOST_BY_CLASS, _HEALTH_ERROR = 0.5, 2, 0.02
_FAILURES = ("black", "zeroed", "noise")


class Comparison(NamedTuple):
    """The worst, over the kinds of case: the share of pixels that agree, and the points lost."""

    agreement: float
    lost: float = 0.0


def _both(model: SensorModel, path: Path, feeds: Sequence[Feed]) -> Iterator[tuple[Feed, Feed]]:
    """The file's outputs and the model's, for each feed."""
    session, graph = open_session(path, "cpu", torch.get_num_threads()), Graph(model)
    names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        outputs = session.run(names, {name: x.numpy() for name, x in feed.items()})
        yield dict(zip(names, map(torch.from_numpy, outputs), strict=True)), graph.run(feed)


def _shortfall(theirs: Feed, ours: Feed) -> Tensor:
    """How much less likely the model finds the file's label than its own."""
    chosen = ours["probabilities"].gather(1, theirs["labels"][:, None])[:, 0]
    return ours["probabilities"].amax(1) - chosen


def check_exact(model: SensorModel, path: Path, shape: tuple[int, int, int]) -> Comparison:
    """On made-up scenes: with all sensors, and with each alone."""
    feed, shares = example(model.modalities, shape), []
    alone = torch.eye(len(model.modalities))[:, None]
    for theirs, ours in _both(model, path, [feed, *(feed | {PRESENCE: own} for own in alone)]):
        # Rounding decides a tie, so any label that shares the top probability is right.
        same = _shortfall(theirs, ours) < 1e-6
        for name in ("probabilities", "uncertainty", "ignorance", "reliability", "health"):
            if name in ours:
                same &= (theirs[name] - ours[name]).abs().amax(1) < 1e-2
        shares.append(same.float().mean().item())
    if not min(shares) >= LEAST_AGREEMENT:
        raise InputError(
            f"ONNX Runtime agrees with PyTorch on only {min(shares):.2%} of pixels, so nothing was "
            "written. A layer exports wrongly: choose another backbone or head."
        )
    return Comparison(min(shares))


def cases_of(modalities: Modalities, frames: Sequence[Frames]) -> list[tuple[str, Feed]]:
    """Each frame as it is; and in turn with a sensor alone, and with a sensor failed."""
    cases, count = [], len(modalities)
    troubles = list(product(map(Failure.parse, _FAILURES), modalities))
    for index, own in zip(range(max(len(frames), len(troubles))), cycle(frames)):
        feed = {s.name: raw_values(s, own.pixels[s.name]) for s in modalities}
        feed[PRESENCE] = own.presence
        failure, sensor = troubles[index % len(troubles)]
        failed = failure.apply(own.pixels[sensor.name][0], FailureContext(sensor, str(index)))
        cases += [("healthy frames", feed)] if index < len(frames) else []
        cases.append(
            ("frames with a failed sensor", feed | {sensor.name: raw_values(sensor, failed[None])})
        )
        if count > 1 and own.presence[0, index % count]:
            cases.append(
                ("single sensors", feed | {PRESENCE: torch.eye(count)[index % count][None]})
            )
    return cases


def check_rounded(model: SensorModel, path: Path, cases: Sequence[tuple[str, Feed]]) -> Comparison:
    """On the user's frames. It refuses a file that loses accuracy, or judges health otherwise."""
    # For each kind of case, by the model's own label: the pixels, those that agree, and the loss.
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3, model.num_classes).double())
    outputs = _both(model, path, [feed for _, feed in cases])
    for (kind, _), (theirs, ours) in zip(cases, outputs, strict=True):
        error = (theirs["health"] - ours["health"]).abs().mean() if "health" in ours else 0
        if not (error <= _HEALTH_ERROR and theirs["probabilities"].isfinite().all()):
            raise _refusal(f"overflow, or misjudge the sensors' health, on {kind}")
        lost = _shortfall(theirs, ours).flatten().double()
        counts = torch.stack([torch.ones_like(lost), (lost < 1e-6).double(), 100 * lost])
        sums[kind].index_add_(1, ours["labels"].flatten(), counts)
    found = []
    for kind, own in sums.items():
        found.append(Comparison(*(own[1:].sum(1) / own[0].sum()).tolist()))
        by_class = float((own[2] / own[0]).nanmean())
        if found[-1].lost > MOST_LOST or by_class > _MOST_LOST_BY_CLASS:
            raise _refusal(
                f"lose {found[-1].lost:.2f} points of accuracy on {kind}, and "
                f"{by_class:.2f} in the "
                f"mean over classes, where {MOST_LOST} and {_MOST_LOST_BY_CLASS} are allowed"
            )
    return Comparison(min(own.agreement for own in found), max(own.lost for own in found))


def _refusal(fault: str) -> InputError:
    return InputError(
        f"At this precision the model would {fault}, so nothing was written. Export it at "
        "a higher one."
    )
