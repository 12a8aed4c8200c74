"""Any dataset whose sensors and labels are files matched by stem."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import colormaps

from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from ..compat.private import editable_metainfo
from ..errors import InputError
from ..io.index import ending_of, in_other_formats, index_folder, index_patterns
from ..io.labels import LabelFormat, LabelReader
from ..io.lists import read_list
from ..io.timing import renamed_by_time
from ..sensors.modality import Modalities, Source, from_settings
from .base import SensorDataset
from .splitter import by_subfolder, keep_folds


@DATASETS.register_module()
class MultiSensorDataset(SensorDataset, BaseSegDataset):
    """Samples made of one file or more for each sensor, and a label file.

    A subclass sets ``METAINFO`` and ``LABELS``, and may override :meth:`folder_of`,
    :meth:`find_files`, :meth:`list_stems` and :meth:`conditions_of`.

    Args:
        modalities: The sensors, as handed to the model.
        data_root: The folder that the others are relative to.
        labels: The settings of :class:`LabelFormat`.
        ann_file: A list of stems. Without one, every stem that is found is used.
        split: Replaces ``{split}`` in folder names, and names the split in reports.
        folds: ``dict(count=n, keep=[...])`` deals the samples into n folds and keeps some, to set
            frames aside from a training list.
        pair_within: For files that are named by their time in seconds: give each label the
            sensors' nearest files, up to so many seconds away.
        conditions: Also score these groups: ``"subfolders"``, or a list of stems for each name, as
            in ``dict(night="test_night.txt")``.
        oversample: ``dict(ann_file=..., times=n)`` has that list's samples n times in each epoch.
        **kwargs: ``views``, the number of augmented versions that a frame has, if it is to be
            limited; and the other arguments of ``BaseSegDataset``.
    """

    LABELS: Mapping[str, Any] = {}

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        data_root: str,
        labels: Mapping[str, Any] | None = None,
        ann_file: str = "",
        split: str = "",
        folds: Mapping[str, Any] | None = None,
        lazy_init: bool = False,
        pair_within: float | None = None,
        conditions: str | Mapping[str, str] | None = None,
        oversample: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(conditions, str) and conditions != "subfolders":
            raise InputError("`conditions` is 'subfolders', or dict(night='night.txt', ...).")
        self.conditions, self.oversample = conditions, oversample
        self.modalities = Modalities(modalities)
        self.labels = from_settings(LabelFormat, {**self.LABELS, **(labels or {})}, "`labels`")
        self.split, self.folds = split or Path(ann_file).stem, folds
        self.pair_within = pair_within
        self.root = Path(data_root).expanduser()
        if not self.root.is_dir():
            raise InputError(
                f"The data root {self.root} is not a folder. "
                "Set ECOLAF_DATA_ROOT, or the dataset's `data_root`, to the dataset's folder."
            )
        self.list_path = self.root / ann_file if ann_file else None
        super().__init__(data_root=str(self.root), lazy_init=True, **kwargs)
        classes = len(editable_metainfo(self).get("classes", ()))
        self.read_label = LabelReader(self.labels, classes, self.reduce_zero_label, self.label_map)
        if not lazy_init:
            self.full_init()

    def folder_of(self, source: Source) -> Path:
        """Where a sensor's or the labels' files lie."""
        return self.root / source.folder.replace("{split}", self.split)

    def find_files(self, source: Source, sources: Sequence[Source]) -> dict[str, str]:
        """The path of each stem of ``source``, which is one of ``sources``."""
        rivals = [other.suffix for other in sources if other.folder == source.folder]
        return index_folder(self.folder_of(source), source.suffix, rivals)

    def _expected(self, source: Source, stem: str) -> Path:
        if source.pattern:
            one = source.pattern.count("*") == 1
            return self.root / (source.pattern.replace("*", stem) if one else source.pattern)
        return (
            self.folder_of(source) / f"{stem}{source.suffix}{'' if '.' in source.suffix else '.*'}"
        )

    def _in_other_formats(self, source: Source) -> dict[str, str]:
        if source.pattern:
            return in_other_formats(self.root, source.pattern)
        return in_other_formats(self.folder_of(source), f"*{source.suffix}")

    def list_stems(self, found: Mapping[Source, Mapping[str, str]]) -> list[str]:
        """The split's stems in order, given every file that was found."""
        if self.list_path is None:
            return sorted(set().union(*found.values()))
        return self._listed(self.list_path.absolute(), found)

    def _listed(self, path: str | Path, found: Mapping[Source, Mapping[str, str]]) -> list[str]:
        suffixes = [source.suffix or ending_of(source.pattern) for source in found]
        return read_list(self.root / path, set().union(*found.values()), suffixes)

    def _groups(self, found: Mapping[Source, Mapping[str, str]], stems: Sequence[str]) -> Any:
        """The stems of each of the ``conditions``."""
        if self.conditions == "subfolders":
            return by_subfolder(stems)
        lists = self.conditions if isinstance(self.conditions, Mapping) else {}
        groups = {name: set(self._listed(path, found)) for name, path in lists.items()}
        for name in (name for name, own in groups.items() if own.isdisjoint(stems)):
            raise InputError(
                f"{lists[name]} names no sample of the split '{self.split}'. Correct it, or take "
                f"'{name}' out of `conditions`."
            )
        return groups

    def load_data_list(self) -> list[dict[str, Any]]:
        samples = super().load_data_list()
        if not self.oversample:
            return samples
        if set(self.oversample) != {"ann_file", "times"} or self.test_mode:
            raise InputError("`oversample` is dict(ann_file=..., times=n), and for training only.")
        stems = {sample["sample_id"] for sample in samples}
        rare = set(read_list(self.root / self.oversample["ann_file"], stems, ()))
        return samples + [s for s in samples if s["sample_id"] in rare] * (
            self.oversample["times"] - 1
        )

    def conditions_of(self, stem: str) -> list[str]:
        """The groups, such as a weather, under which a sample is also scored."""
        return []

    def _update_palette(self) -> list[Any]:
        if editable_metainfo(self).get("palette"):
            return super()._update_palette()
        # The host would draw random colours, some of them alike.
        count = len(editable_metainfo(self).get("classes", ()))
        named = colormaps["tab20"].colors  # type: ignore[attr-defined]
        further = (hsv_to_rgb(k * 0.618 % 1, 0.9, (0.5, 0.95)[k % 2]) for k in range(count))
        colours = [*named[::2], *named[1::2], *further][:count]
        return [[round(255 * value) for value in colour] for colour in colours]

    def survey(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The split's samples, and a message for each file that is missing."""
        sources = [source for sensor in self.modalities for source in sensor.files]
        sources += self.labels.sources.values()
        matched = index_patterns(
            self.root, [source.pattern for source in sources if source.pattern]
        )
        found = {
            source: matched[source.pattern] if source.pattern else self.find_files(source, sources)
            for source in dict.fromkeys(sources)
        }
        unread = cache(self._in_other_formats)
        if not any(found.values()):
            for problem in (own for source in sources for own in unread(source).values()):
                raise InputError(problem)
            raise InputError(
                f"No file was found under {self.root}: expected the likes of "
                f"{self._expected(sources[0], '<stem>')}. Check ECOLAF_DATA_ROOT, and each "
                "sensor's `folder` and `suffix`."
            )
        if self.pair_within is not None:
            labelled = found[self.labels.sources["seg_map_path"]]
            found = {s: renamed_by_time(f, labelled, self.pair_within) for s, f in found.items()}
        samples, problems = [], []

        def locate(source: Source, stem: str, what: str) -> str | None:
            if stem not in found[source]:
                expected = str(self._expected(source, stem))
                expected += (
                    "" if self.pair_within is None else f", give or take {self.pair_within} s"
                )
                lacking = f"Sample '{stem}' has no {what} file: expected {expected}."
                problems.append(unread(source).get(stem, lacking))
            return found[source].get(stem)

        stems, named = keep_folds(self.list_stems(found), self.folds), defaultdict(list)
        for name, group in self._groups(found, stems).items():
            for stem in group:
                named[stem].append(name)
        for stem in stems:
            sensors = {}
            for sensor in self.modalities:
                if not sensor.optional or any(stem in found[source] for source in sensor.files):
                    paths = [locate(source, stem, f"'{sensor.name}'") for source in sensor.files]
                    if None not in paths:
                        sensors[sensor.name] = paths
            if not sensors and all(sensor.optional for sensor in self.modalities):
                problems.append(f"Sample '{stem}' has no sensor at all.")
            samples.append(
                {
                    "sample_id": stem,
                    "sensor_inputs": sensors,
                    "img_path": next(iter(sensors.values()), [None])[0],
                    "input_files": [files[stem] for files in found.values() if stem in files],
                    "conditions": [*self.conditions_of(stem), *named.get(stem, ())],
                    "reduce_zero_label": self.reduce_zero_label,
                    **{key: locate(s, stem, "label") for key, s in self.labels.sources.items()},
                }
            )
        if not samples:
            raise InputError(
                f"The split '{self.split}' of {self.root} is empty. Check `ann_file` and `folds`."
            )
        return samples, problems

    @property
    def readers(self) -> dict[str, Any]:
        return {**super().readers, "read_label": self.read_label}
