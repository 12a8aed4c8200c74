"""The files that ``ecolaf predict`` writes for each sample."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..apis.inferencer import Outcome, SensorInferencer
from ..apis.results import answer, as_arrays
from ..errors import InputError
from ..files import ResultFolder, picture_bytes


class Writer:
    """Writes each sample's labels, and its panel and arrays if asked."""

    def __init__(
        self, inferencer: SensorInferencer, out: Path, panels: bool, arrays: bool, unsure: float
    ) -> None:
        if not 0 <= unsure <= 1:
            raise InputError(f"--unsure takes a number from 0 to 1, not {unsure}.")
        self.inferencer, self.out, self.unsure = inferencer, out, unsure
        inferencer.explain = panels or arrays
        self.folder = ResultFolder(out)
        self.patterns = {
            "labels": f"{{}}.{inferencer.model.ANSWER_FORMAT}",
            "panel": "panels/{}.jpg",
        }
        self.patterns["arrays"] = "arrays/{}.npz"
        self.wanted = {"labels": True, "panel": panels, "arrays": arrays}

    def check_outside(self, inputs: Iterable[Path]) -> None:
        for folder in (path for path in inputs if path.is_dir()):
            if self.out.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"--out lies in the input folder {folder}, so results would be read as inputs. "
                    "Choose another folder."
                )

    def paths(self, stem: str) -> dict[str, Path]:
        patterns = self.patterns.items()
        return {what: self.out / form.format(stem) for what, form in patterns if self.wanted[what]}

    def discard(self, stem: str) -> None:
        """Remove an earlier run's results, so that none stays beside newer ones."""
        for pattern in self.patterns.values():
            self.folder.discard(self.out / pattern.format(stem))

    def __call__(self, job: tuple[str, Outcome]) -> None:
        stem, outcome = job
        paths, model = self.paths(stem), self.inferencer.model
        self.discard(stem)
        content, summary = answer(model, outcome[0], self.inferencer.cfg, self.unsure)
        self.folder.write(paths["labels"], content)
        if summary:
            tqdm.write(f"{stem}: {summary}")
        if "panel" in paths:
            self.folder.write(paths["panel"], picture_bytes(self.inferencer.draw(outcome), "jpg"))
        if "arrays" in paths:
            maps = as_arrays(model, outcome[0])
            for sensor, own in maps.pop("sensors").items():
                maps |= {f"{sensor}.{name}": array for name, array in own.items()}
            np.savez(file := BytesIO(), **maps)
            self.folder.write(paths["arrays"], file.getvalue())
