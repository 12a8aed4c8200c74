"""``ecolaf predict``: files in, label files out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..evaluation.metric import label_image
from ..files import atomic_path, save_picture
from ..modality import IGNORE
from .inferencer import Outcome, SensorInferencer
from .inputs import Sample, find_samples, parse_inputs
from .parallel import ahead
from .results import as_arrays, is_segmentation, labels_of, uncertainty_of


class _Writer:
    """Writes each sample's labels, and its panel and arrays if asked."""

    def __init__(
        self, inferencer: SensorInferencer, out: Path, panels: bool, arrays: bool, unsure: float
    ) -> None:
        self.inferencer, self.out, self.unsure = inferencer, out, unsure
        answer = "png" if inferencer.scope == "mmseg" else "json"
        self.patterns = {"labels": f"{{}}.{answer}"}
        self.patterns |= {"panel": "panels/{}.jpg"} if panels else {}
        self.patterns |= {"arrays": "arrays/{}.npz"} if arrays else {}

    def paths(self, stem: str) -> dict[str, Path]:
        return {what: self.out / pattern.format(stem) for what, pattern in self.patterns.items()}

    def _answer(self, outcome: Outcome, path: Path) -> None:
        sample, classes = outcome[0], self.inferencer.classes
        labels = labels_of(sample)
        if is_segmentation(sample):
            shift = int(self.inferencer.cfg.reduce_zero_label)
            if self.unsure < 1:
                labels = labels.masked_fill(uncertainty_of(sample) > self.unsure, IGNORE - shift)
            save_picture(label_image(labels.byte().cpu().numpy(), bool(shift)), path)
            return
        uncertainty = float(uncertainty_of(sample))
        answer = {
            "label": "unsure" if uncertainty > self.unsure else classes[int(labels)],
            "uncertainty": uncertainty,
            "probabilities": dict(zip(classes, sample.pred_score.tolist(), strict=True)),
        }
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(answer, indent=1) + "\n")
        tqdm.write(f"{path.stem}: {answer['label']} (uncertainty {uncertainty:.2f})")

    def __call__(self, job: tuple[str, Outcome]) -> None:
        stem, outcome = job
        paths = self.paths(stem)
        self._answer(outcome, paths["labels"])
        if "panel" in paths:
            save_picture(self.inferencer.draw(outcome), paths["panel"])
        if "arrays" in paths:
            maps = as_arrays(outcome[0], self.inferencer.model.modalities.names)
            for sensor, own in maps.pop("sensors").items():
                maps |= {f"{sensor}.{name}": array for name, array in own.items()}
            with atomic_path(paths["arrays"]) as scratch:
                np.savez(scratch, **maps)


def _refuse_overwriting(
    given: Mapping[str, list[Path]], samples: Mapping[str, Sample], writer: _Writer
) -> None:
    out = writer.out.resolve()
    for folder in (path for paths in given.values() for path in paths if path.is_dir()):
        if out.is_relative_to(folder.resolve()):
            raise InputError(
                f"--out lies in the input folder {folder}, so results would be read as inputs. "
                "Choose another folder."
            )
    files = (file for sample in samples.values() for files in sample.values() for file in files)
    # Some file systems ignore case.
    taken = {str(Path(file).resolve()).casefold(): f"the input {file}" for file in files}
    for stem in samples:
        for path in writer.paths(stem).values():
            if (key := str(path.resolve()).casefold()) in taken:
                raise InputError(f"{path} would overwrite {taken[key]}. Change --out or a name.")
            taken[key] = f"a result of '{stem}'"


def predict_files(
    inferencer: SensorInferencer,
    inputs: Sequence[str],
    out: Path,
    panels: bool = True,
    arrays: bool = False,
    unsure: float = 1.0,
) -> int:
    """Predict every sample that can be read, and return how many. The others raise, at the end."""
    if not 0 <= unsure <= 1:
        raise InputError(f"--unsure takes a number from 0 to 1, not {unsure}.")
    given = parse_inputs(inputs)
    samples, problems = find_samples(given, inferencer.model.modalities)
    writer = _Writer(inferencer, out, panels, arrays, unsure)
    _refuse_overwriting(given, samples, writer)
    inferencer.model.test_cfg["explain"] = panels or arrays

    def predictions() -> Iterator[Any]:
        loading = zip(samples, ahead(inferencer.pipeline, samples.values()), strict=True)
        for stem, loaded in tqdm(loading, total=len(samples), unit="sample", disable=None):
            try:
                yield stem, inferencer.forward(inferencer.collate_fn([loaded.result()]), panels)[0]
            except InputError as error:
                problems.append(str(error))
            except RuntimeError as error:  # too small for the network, or too large for memory
                problems.append(
                    f"The model failed on '{stem}' ({str(error).splitlines()[0]}). "
                    "Enlarge a very small image, or pass --slide for a very large one."
                )

    done = len([written.result() for written in ahead(writer, predictions())])
    if problems:
        outcome = f"{len(problems)} failed; the results of {done} are in {out}."
        raise InputError("\n".join([*problems, outcome]) if done else "\n".join(problems))
    return done
