"""The RGB-D Object Dataset (Lai, Bo, Ren and Fox, ICRA 2011), in its official layout."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from ..compat.private import editable_metainfo
from ..datasets.base import SensorDataset
from ..datasets.splitter import keep_folds
from ..errors import InputError
from ..io.hha import location_file
from ..io.index import index_folder
from ..io.lists import read_lines
from ..sensors.modality import Modalities

UNSEEN = -1  # the label of a class that was never trained on
_TEST_VIDEO = 2


class _Frame(NamedTuple):
    category: str
    instance: str
    video: int
    number: int
    stem: str


def _frame(stem: str, folder: Path) -> _Frame:
    found = re.fullmatch(r"([^/]+)/(\1_\d+)/\2_(\d+)_(\d+)", stem)
    if found is None:
        raise InputError(
            f"{folder / stem} is not named <category>/<instance>/<instance>_<video>_<frame>. "
            "Point ECOLAF_DATA_ROOT at the folder that holds rgbd-dataset/, and move stray files."
        )
    return _Frame(found[1], found[2], int(found[3]), int(found[4]), stem)


def read_trials(path: Path, categories: Mapping[str, str]) -> dict[int, set[str]]:
    """Each trial's held-out instances. ``categories`` maps every instance to its category."""
    trials: dict[int, set[str]] = {}
    current = None
    for number, line in read_lines(path):
        header = re.fullmatch(r"\*+\s*trial\s+(\d+)\s*\*+", line, re.IGNORECASE)
        if header and int(header[1]) not in trials:
            current = trials[int(header[1])] = set()
        elif current is None or line not in categories:
            raise InputError(
                f"{path}, line {number}: '{line[:40]}' is neither a new '****** trial N ******' "
                "nor, below one, an instance of this dataset. Repair the list."
            )
        elif any(categories[other] == categories[line] for other in current):
            raise InputError(
                f"{path}, line {number}: the trial already holds out an instance of "
                f"'{categories[line]}'. Keep one for each category."
            )
        else:
            current.add(line)
    return trials


@DATASETS.register_module()
class WashingtonRGBDDataset(SensorDataset, BaseDataset):
    """The cropped frames. Masks are not read.

    Args:
        modalities: The sensors, whose ``suffix`` picks their files.
        data_root: The folder that holds ``rgbd-dataset/`` and ``ann_file``.
        split: ``train`` or ``test``.
        trial: A number, for category recognition on every fifth frame; or ``instance``, which
            tests on video 2 and trains on the others.
        unseen: Classes to keep out of training. Their test frames measure uncertainty alone.
        folds: As in ``MultiSensorDataset``, to set training frames aside.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        data_root: str,
        split: str,
        trial: int | str,
        unseen: Sequence[str] = (),
        folds: Mapping[str, Any] | None = None,
        ann_file: str = "testinstance_ids.txt",
        **kwargs: Any,
    ) -> None:
        if split not in ("train", "test") or not re.fullmatch(r"\d+|instance", str(trial)):
            raise InputError(
                f"The split is train or test, not '{split}'; and the trial (ECOLAF_TRIAL) is a "
                f"number or 'instance', not '{trial}'."
            )
        self.modalities = Modalities(modalities)
        self.root, self.trial = Path(data_root).expanduser(), str(trial)
        self.unseen = [unseen] if isinstance(unseen, str) else list(unseen)
        self.split = f"{split}, " + ("instances" if trial == "instance" else f"trial {trial}")
        self.trial_list, self.testing, self.folds = self.root / ann_file, split == "test", folds
        super().__init__(ann_file="", data_root=str(self.root), **kwargs)

    def _held_out(self, frames: Sequence[_Frame]) -> Collection[str]:
        categories = {frame.instance: frame.category for frame in frames}
        held = read_trials(self.trial_list, categories).get(int(self.trial), ())
        if lacking := set(categories.values()) - {categories[instance] for instance in held}:
            raise InputError(
                f"{self.trial_list} holds out no instance of '{min(lacking)}' in trial "
                f"{self.trial}. Repair the list, or choose another ECOLAF_TRIAL."
            )
        return held

    def _choose(self, frames: list[_Frame]) -> list[tuple[_Frame, str]]:
        """This split's frames, each with its class."""
        if self.trial == "instance":
            pairs = [(f, f.instance) for f in frames]
            tested = {f for f in frames if f.video == _TEST_VIDEO}
        else:
            held = self._held_out(frames)
            pairs = [(f, f.category) for f in frames if f.number % 5 == 1]
            tested = {f for f in frames if f.instance in held}
        names = {name for _, name in pairs}
        if unknown := sorted(set(self.unseen) - names):
            raise InputError(f"`unseen` names {unknown}. The classes are: {sorted(names)}.")
        editable_metainfo(self)["classes"] = sorted(names - set(self.unseen))
        known = [(f, name) for f, name in pairs if name not in self.unseen]
        chosen = [p for p in (pairs if self.testing else known) if (p[0] in tested) == self.testing]
        # Checkpoints carry this, so that none is tested on, or passed on with, held-out frames.
        editable_metainfo(self)["videos"] = sorted({f"{f.instance}/{f.video}" for f, _ in chosen})
        # Its subfolders are its classes, so whole ones cannot be set aside.
        folds = self.folds and {"level": 0, **self.folds}
        kept = set(keep_folds([frame.stem for frame, _ in chosen], folds))
        return [(frame, name) for frame, name in chosen if frame.stem in kept]

    def survey(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The split's samples, and a message for each file that is missing."""
        folder = self.root / "rgbd-dataset"
        folder = folder if folder.is_dir() else self.root
        suffixes = {sensor.name: sensor.files[0].suffix for sensor in self.modalities}
        found = {name: index_folder(folder, suffix) for name, suffix in suffixes.items()}
        frames = sorted(_frame(stem, folder) for stem in set().union(*found.values()))
        if not frames:
            raise InputError(
                f"No *{min(suffixes.values())} was found under {self.root}. "
                "Set ECOLAF_DATA_ROOT to the folder that holds rgbd-dataset/."
            )
        chosen, samples, problems = self._choose(frames), [], []
        labels = {name: index for index, name in enumerate(editable_metainfo(self)["classes"])}
        for frame, name in chosen:
            inputs = {s: [paths[frame.stem]] for s, paths in found.items() if frame.stem in paths}
            lacking = [f"{folder / frame.stem}{suffixes[s]}" for s in found if s not in inputs]
            if "depth" in inputs and not (location := location_file(inputs["depth"][0])).is_file():
                lacking.append(str(location))
            problems += [f"Sample '{frame.stem}' lacks a file: expected {p}." for p in lacking]
            samples.append(
                {
                    "sample_id": frame.stem,
                    "sensor_inputs": inputs,
                    "img_path": next(iter(inputs.values()))[0],
                    "gt_label": labels.get(name, UNSEEN),
                }
            )
        if not samples:
            raise InputError(f"The split '{self.split}' of {self.root} is empty. Check `folds`.")
        return samples, problems
