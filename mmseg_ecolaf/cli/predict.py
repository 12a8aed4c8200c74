"""``ecolaf predict``: files in, label files out."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..apis.inferencer import SensorInferencer
from ..errors import InputError
from ..parallel import in_threads
from .inputs import Sample, find_samples, parse_inputs
from .recording import is_recording, predict_recording
from .writer import Writer


def _refuse_overwriting(
    given: Mapping[str, list[Path]], samples: Mapping[str, Sample], writer: Writer
) -> None:
    writer.check_outside(path for paths in given.values() for path in paths)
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
    given = parse_inputs(inputs)
    samples, lacking = find_samples(
        given, inferencer.model.modalities, inferencer.cfg.label_suffixes
    )
    problems = dict(lacking)
    writer = Writer(inferencer, out, panels, arrays, unsure)
    _refuse_overwriting(given, samples, writer)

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
    given, options = parse_inputs(args.input), (args.out, args.panels, args.arrays, args.unsure)
    if args.pair_within is not None or is_recording(given):
        count = predict_recording(Writer(inferencer, *options), given, args.pair_within)
    else:
        count = predict_files(inferencer, args.input, *options)
    print(f"Wrote the results of {count} to {args.out}")
