"""``ecolaf predict``: files in, label files out."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..apis.inferencer import Outcome, SensorInferencer
from ..apis.results import answer, as_arrays
from ..errors import InputError
from ..files import ResultFolder, picture_bytes
from ..parallel import in_threads
from .inputs import Sample, find_samples, parse_inputs


class _Writer:
    """Writes each sample's labels, and its panel and arrays if asked."""

    def __init__(
        self, inferencer: SensorInferencer, out: Path, panels: bool, arrays: bool, unsure: float
    ) -> None:
        self.inferencer, self.out, self.unsure = inferencer, out, unsure
        self.folder = ResultFolder(out)
        self.patterns = {
            "labels": f"{{}}.{inferencer.model.ANSWER_FORMAT}",
            "panel": "panels/{}.jpg",
        }
        self.patterns["arrays"] = "arrays/{}.npz"
        self.wanted = {"labels": True, "panel": panels, "arrays": arrays}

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
            writer.folder.check(path)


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
    samples, lacking = find_samples(
        given, inferencer.model.modalities, inferencer.cfg.label_suffixes
    )
    problems = dict(lacking)
    writer = _Writer(inferencer, out, panels, arrays, unsure)
    _refuse_overwriting(given, samples, writer)
    inferencer.explain = panels or arrays

    def predictions() -> Iterator[Any]:
        loading = zip(samples, in_threads(inferencer.pipeline, samples.values()), strict=True)
        for stem, loaded in tqdm(loading, total=len(samples), unit="sample", disable=None):
            try:
                sample = loaded.result()
                sample["data_samples"].set_metainfo({"sample_id": stem})
                yield stem, inferencer.forward(inferencer.collate_fn([sample]), panels)[0]
            except InputError as error:
                problems[stem] = str(error)
            except RuntimeError as error:  # too small for the network, or too large for memory
                problems[stem] = (
                    f"The model failed on '{stem}' ({str(error).splitlines()[0]}). "
                    "Enlarge a very small image, or pass --slide for a very large one."
                )

    done = len([written.result() for written in in_threads(writer, predictions())])
    for stem in problems:
        writer.discard(stem)
    if problems:
        outcome = f"{len(problems)} failed; the results of {done} are in {out}."
        raise InputError("\n".join([*problems.values(), *([outcome] if done else [])]))
    return done


def run(args: Namespace) -> None:
    test_cfg = {}
    if args.slide:
        stride = max(1, args.slide * 7 // 8)
        test_cfg = {"mode": "slide", "crop_size": (args.slide,) * 2, "stride": (stride, stride)}
    inferencer = SensorInferencer(args.checkpoint, args.device, test_cfg, args.amp)
    count = predict_files(inferencer, args.input, args.out, args.panels, args.arrays, args.unsure)
    print(f"Wrote the results of {count} to {args.out}")
