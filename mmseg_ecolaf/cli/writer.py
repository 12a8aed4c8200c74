"""The files that ``ecolaf predict`` writes for each sample."""

import os
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..files import ResultFolder, atomic_path, picture_bytes
from ..inference.label_files import LabelFiles, class_file
from ..inference.predictor import Outcome, Predictor, Wanted
from .health import HealthLog

_PATTERNS = {
    "png": "{}.png", "tif": "{}.tif", "json": "{}.json", "panel": "panels/{}.jpg",
    "arrays": "arrays/{}.npz",
}  # fmt: skip
# A hidden note of the videos or folders that the results are of.
_INPUTS = ".ecolaf-inputs"


class Writer:
    """Writes each sample's labels in the ``form`` asked for, and its panel and arrays if wanted."""

    def __init__(
        self,
        predictor: Predictor,
        out: Path,
        panels: bool = True,
        arrays: bool = False,
        unsure: float = 1.0,
        form: str = "indices",
    ) -> None:
        if not 0 <= unsure <= 1:
            raise InputError(f"--unsure takes a number from 0 to 1, not {unsure}.")
        self.predictor, self.out, self.unsure = predictor, out, unsure
        self.folder, self.wanted = ResultFolder(out), Wanted(panels, arrays)
        self.health = HealthLog(predictor.modalities.names)
        self.labels = (
            LabelFiles(predictor.description, form, unsure) if predictor.segments else None
        )

    def check_outside(self, inputs: Iterable[Path]) -> None:
        for folder in (path for path in inputs if path.is_dir()):
            if self.out.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"--out lies in the input folder {folder}, so results would be read as inputs. "
                    "Choose another folder."
                )

    def claim(self, inputs: Sequence[Path], recording: bool = False) -> None:
        """Refuse a folder that has the results of other videos or folders than ``inputs``.

        A ``recording`` replaces all of its own earlier results, since it may have become shorter.
        """
        note, paths = self.out / _INPUTS, [path.resolve() for path in inputs]
        earlier = os.fsdecode(note.read_bytes()).split("\0") if note.is_file() else []
        same = any(path.is_relative_to(own) for path in paths for own in earlier)
        if (earlier or recording) and not same and self.folder.holds_results():
            raise InputError(
                f"{self.out} holds the earlier results of {min(earlier, default='other frames')}. "
                "Choose another --out, or delete that folder."
            )
        if recording:
            self.folder.clear()
        if recording or paths[0].is_dir():
            with atomic_path(note) as scratch:
                names = {*map(str, paths), *(earlier if same else ())}
                scratch.write_bytes(os.fsencode("\0".join(sorted(names))))

    def _path(self, kind: str, stem: str) -> Path:
        return self.out / _PATTERNS[kind].format(stem)

    def paths(self, stem: str) -> list[Path]:
        """The files that every sample gets."""
        kinds = [self.labels.extension if self.labels else "json"]
        kinds += [kind for kind, wanted in self.wanted._asdict().items() if wanted]
        return [self._path(kind, stem) for kind in kinds]

    def discard(self, stem: str) -> None:
        """Remove an earlier run's results, so that none stays beside newer ones."""
        for kind in _PATTERNS:
            self.folder.discard(self._path(kind, stem))

    def __call__(self, job: tuple[str, Outcome, Iterable[str]]) -> None:
        """``job`` is a sample's name, its outcome and its input files."""
        stem, outcome, inputs = job
        if self.labels:
            files = self.labels(outcome.result, inputs)
        else:
            content, summary = class_file(
                outcome.result, self.predictor.description["classes"], self.unsure
            )
            files = {"json": content}
            tqdm.write(f"{stem}: {summary}")
        if self.wanted.panel:
            files["panel"] = picture_bytes(self.predictor.draw(outcome), "jpg")
        if self.wanted.arrays:
            maps = dict(outcome.result)
            for sensor, own in maps.pop("sensors").items():
                maps |= {f"{sensor}.{name}": array for name, array in own.items()}
            np.savez(file := BytesIO(), **maps)
            files["arrays"] = file.getvalue()
        self.discard(stem)
        for kind, content in files.items():
            self.folder.write(self._path(kind, stem), content)
