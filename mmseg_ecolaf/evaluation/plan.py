"""Which failures of which sensors a test run scores."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from ..errors import InputError
from ..failures import Failure, Scenario
from ..failures.modes import failure_names
from ..sensors.modality import Modalities

MAX_SENSORS = 8


def _survivors(modalities: Modalities, subsets: Sequence[str] | None) -> list[tuple[str, ...]]:
    if subsets is not None:
        listed = [subsets] if isinstance(subsets, str) else subsets
        return [modalities.select(subset.split("+")) for subset in listed]
    if len(modalities) > MAX_SENSORS:
        raise InputError(
            f"{len(modalities)} sensors have {2 ** len(modalities) - 1} subsets; the limit is "
            f"{MAX_SENSORS} sensors. List the ones to score, as in "
            f"default_hooks.robustness.subsets=[{'+'.join(modalities.names[:2])},...]."
        )
    sizes = range(1, len(modalities) + 1)
    return [subset for size in sizes for subset in combinations(modalities.names, size)]


def plan(
    modalities: Modalities,
    own: Scenario,
    failures: Sequence[Failure],
    subsets: Sequence[str] | None,
) -> dict[Failure, list[Scenario]]:
    """Each failure's scenarios. If the model's ``own`` drops sensors, it is the only one."""
    if own.failed:
        return {own.failure: [own]}
    if own.failure.name != "zeroed":
        failures = [*failures, own.failure]
    names = modalities.names
    losses = [tuple(n for n in names if n not in kept) for kept in _survivors(modalities, subsets)]
    scenarios = {}
    for failure in failures:
        struck = [tuple(names)] if failure.mode.all_at_once else dict.fromkeys(losses)
        # With nothing failed, every failure is the plain run.
        scenarios[failure] = [Scenario(failure, f, own.seed) if f else own for f in struck]
    return scenarios


class Point(NamedTuple):
    """One point of a curve: the failure as the model meets it, and its two references."""

    checked: Scenario
    blind: Scenario
    removed: Scenario | None


def curve_failures(curves: str | Sequence[str]) -> list[Failure]:
    """Every severity of the ``curves``, in which ``all`` stands for each failure that has some."""
    listed = [curves] if isinstance(curves, str) else curves
    every = [name for name in failure_names() if name != "removed"]
    texts = [name for text in listed for name in (every if text == "all" else [text])]
    return list(dict.fromkeys(failure for text in texts for failure in Failure.curve(text)))


def plan_curves(
    modalities: Modalities, own: Scenario, failures: Sequence[Failure], checks: bool
) -> list[Point]:
    """Each failure of each sensor by itself. A model without ``checks`` is its own blind form."""
    if own.failed and failures:
        raise InputError("Curves fail each sensor in turn. Remove `test_cfg.drop_modalities`.")
    names, points = tuple(modalities.names), []
    for failure in failures:
        for failed in [names] if failure.mode.all_at_once else [(name,) for name in names]:
            scenario = Scenario(failure, failed, own.seed)
            removed = replace(scenario, failure=Failure.parse("removed"))
            blind = replace(scenario, blind=checks)
            points.append(Point(scenario, blind, removed if len(failed) < len(names) else None))
    return points
