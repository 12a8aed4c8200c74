"""Comparing an exported file with the model that it came from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ..deploy.onnx import PRESENCE, open_session
from ..errors import InputError
from ..failures import Failure, FailureContext
from ..models.base import SensorModel
from ..sensors import Frames, Modalities
from .trace import Feed, Graph, example, raw_values

LEAST_AGREEMENT = 0.999
# What lower precision may cost: in points of accuracy, as the model's own probabilities expect it;
# and in a sensor's mean health.
MOST_LOST, _HEALTH_ERROR = 0.5, 0.02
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
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    outputs = _both(model, path, [feed for _, feed in cases])
    for (kind, _), (theirs, ours) in zip(cases, outputs, strict=True):
        shortfall = _shortfall(theirs, ours)
        wrong_health = (
            "health" in ours and (theirs["health"] - ours["health"]).abs().mean() > _HEALTH_ERROR
        )
        if wrong_health or not theirs["probabilities"].isfinite().all():
            shortfall = shortfall + 1
        found[kind].append(
            ((shortfall < 1e-6).float().mean().item(), 100 * shortfall.mean().item())
        )
    means = {kind: Comparison(*map(fmean, zip(*own, strict=True))) for kind, own in found.items()}
    kind, worst = max(means.items(), key=lambda pair: pair[1].lost)
    if worst.lost > MOST_LOST:
        raise InputError(
            f"At this precision the model would lose {worst.lost:.2f} points of "
            f"accuracy on {kind}, "
            f"where {MOST_LOST} is allowed, so nothing was written. Export it at a higher one."
        )
    return Comparison(min(own.agreement for own in means.values()), worst.lost)
