"""Which failures of which sensors a test run scores."""

from collections.abc import Sequence
from itertools import combinations

from ..errors import InputError
from ..failures import Failure, Scenario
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
