"""What the inferencers of checkpoints and of ONNX files share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..results import Result, mark_stale
from ..sensors import Modalities
from ..sensors.staleness import StaleWatch
from ..visualization.panel import panel

# Above this many values, a result from windows has no probabilities: 1 GiB of them.
MOST_PROBABILITIES = 2**28


class Loaded(NamedTuple):
    """A sample that has been read and resized."""

    # The sensors on one axis, (C, H, W), in their stored values.
    image: np.ndarray
    missing: Sequence[str]
    # The height and width of the files, and of the result.
    shape: tuple[int, int]
    # (H, W): true where no sensor has data, if there is such a place.
    outside: np.ndarray | None = None
    name: str = "the frame"


class Outcome(NamedTuple):
    """A ``result``, and thumbnails of the ``frames`` if a panel is to be drawn."""

    result: Result
    frames: Mapping[str, np.ndarray]


class Wanted(NamedTuple):
    """What a caller will read. The rest need not be computed."""

    panel: bool = False
    arrays: bool = True

    def unread(self, values: int, resized: bool) -> list[str]:
        """The maps not to hold for a frame with so many ``values``: pixels times classes."""
        names = [] if self.arrays else ["conflict", "ignorance"]
        # Labels at another size come from the probabilities.
        affordable = values <= MOST_PROBABILITIES and (self.arrays or resized)
        return names if affordable else [*names, "probabilities"]


class Predictor:
    """A subclass implements :meth:`load` and :meth:`run`."""

    modalities: Modalities
    # The checkpoint's: `classes`, `palette`, `labels` and so on.
    description: Mapping[str, Any]
    # Whether it labels pixels, and not whole frames.
    segments: bool

    @abstractmethod
    def load(self, sample: Any) -> Loaded:
        """Read a sample. Several threads may do so at once."""

    @abstractmethod
    def run(self, loaded: Loaded, wanted: Wanted) -> Outcome:
        """Predict it."""

    def draw(self, outcome: Outcome) -> np.ndarray:
        """The panel of an outcome."""
        return panel(self.modalities, outcome.frames, outcome.result, self.description)

    def run_in_stream(self, loaded: Loaded, wanted: Wanted, watch: StaleWatch) -> Outcome:
        """Like :meth:`run`, without any sensor that ``watch`` finds stale."""
        given = [s for s in self.modalities if s.name not in loaded.missing]
        stale = watch({s.name: loaded.image[self.modalities.span(s)] for s in given})
        outcome = self.run(loaded._replace(missing=[*loaded.missing, *stale]), wanted)
        mark_stale(outcome.result, stale)
        return outcome

    def _result(self, outcome: Outcome) -> Result:
        return outcome.result | ({"visualization": self.draw(outcome)} if outcome.frames else {})

    def stream(self, samples: Iterable[Any], return_vis: bool = False) -> Iterator[Result | None]:
        """Predict samples in time order, as they arrive, and yield a result for each.

        A sensor that repeats its frame while another moves is left out, and its entry in the
        result is ``stale``. A sample with no sensor at all yields None.
        """
        watch = StaleWatch()
        for sample in samples:
            if self.modalities.by_name(sample):
                yield self._result(self.run_in_stream(self.load(sample), Wanted(return_vis), watch))
            else:
                yield None
