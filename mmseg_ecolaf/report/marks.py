"""Marking the subsets where a model loses to a baseline, or to one of its own subsets."""

from collections.abc import Mapping

from .record import Report

_BASELINES = ("SingleSensor", "EarlyFusion", "LateFusion", "StackedSegmentor")
BELOW_BASELINE, BELOW_SUBSET = "†", "‡"
NOTE = (
    f"{BELOW_BASELINE} A baseline scores higher with the same sensors. "
    f"{BELOW_SUBSET} The same model scores higher with only some of these sensors."
)


def _scores(report: Report, failure: str) -> dict[str, float]:
    subsets = report["failures"].get(failure, {}).get("subsets", {})
    scores = {subset: entry[report["metric"]] for subset, entry in subsets.items()}
    # As the tables print them.
    return {subset: round(score, 2) for subset, score in scores.items() if score is not None}


def losses(runs: Mapping[str, Report], failure: str) -> dict[tuple[str, str], str]:
    """The marks of a failure's table, by subset and run."""
    rivals = [_scores(run, failure) for run in runs.values() if run.get("model") in _BASELINES]
    marks = {}
    for name, run in runs.items():
        own = {} if run.get("model") in _BASELINES else _scores(run, failure)
        for subset, score in own.items():
            sensors = set(subset.split("+"))
            fewer = [own[other] for other in own if set(other.split("+")) < sensors]
            beaten = any(rival.get(subset, score) > score for rival in rivals)
            mark = BELOW_BASELINE * beaten + BELOW_SUBSET * (max(fewer, default=score) > score)
            if mark:
                marks[subset, name] = mark
    return marks
