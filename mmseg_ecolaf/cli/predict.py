"""``ecolaf predict``: files in, label files out."""

import signal
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import InputError
from ..files import kept_if_stopped
from ..inference.onnx import OnnxInferencer
from ..inference.predictor import Predictor
from ..parallel import in_threads
from ..windows import slide_settings
from .inputs import Given, Sample, files_of, find_samples, parse_inputs
from .recording import is_recording, predict_recording
from .writer import Writer


def _refuse_overwriting(given: Given, samples: Mapping[str, Sample], writer: Writer) -> None:
    writer.check_outside(path for paths in given.values() for path in paths)
    files = (file for sample in samples.values() for file in files_of(sample))
    # Some file systems ignore case.
    taken = {str(Path(file).resolve()).casefold(): f"the input {file}" for file in files}
    for stem in samples:
        for path in writer.paths(stem):
            if (key := str(path.resolve()).casefold()) in taken:
                raise InputError(f"{path} would overwrite {taken[key]}. Change --out or a name.")
            taken[key] = f"a result of '{stem}'"
            writer.folder.check(path)


def predict_files(writer: Writer, given: Given) -> int:
    """Predict every sample that can be read, and return how many. The others raise, at the end."""
    predictor = writer.predictor
    samples, lacking = find_samples(given, predictor.modalities, predictor.description)
    problems = dict(lacking)
    _refuse_overwriting(given, samples, writer)
    writer.claim(inputs := [path for paths in given.values() for path in paths])

    def predictions() -> Iterator[Any]:
        loading = zip(samples, in_threads(predictor.load, samples.values()), strict=True)
        for stem, loaded in tqdm(loading, total=len(samples), unit="sample", disable=None):
            try:
                outcome = predictor.run(loaded.result()._replace(name=stem), writer.wanted)
                writer.health.add(stem, outcome.result)
                yield stem, outcome, files_of(samples[stem])
            except InputError as error:
                problems[stem] = str(error)
            except RuntimeError as error:  # too small for the network, or too large for memory
                problems[stem] = (
                    f"The model failed on '{stem}' ({str(error).splitlines()[0]}). Enlarge a very "
                    "small image. For a very large one, pass --slide, or a smaller side to it."
                )

    with kept_if_stopped() as files:
        if inputs[0].is_dir():
            files.enter_context(writer.health.writing(writer.folder))
        done = len([written.result() for written in in_threads(writer, predictions())])
    for stem in problems:
        writer.discard(stem)
    if problems:
        outcome = f"{len(problems)} failed; the results of {done} are in {writer.out}."
        raise InputError("\n".join([*problems.values(), *([outcome] if done else [])]))
    return done


def _predictor(args: Namespace) -> Predictor:
    if args.slide is not None and args.slide < 1:
        raise InputError(f"--slide takes the windows' side in pixels, not {args.slide}.")
    test_cfg = slide_settings(args.slide) if args.slide else {}
    if args.checkpoint.suffix.lower() != ".onnx":
        from ..apis.inferencer import SensorInferencer  # loads PyTorch

        return SensorInferencer(args.checkpoint, args.device, test_cfg, args.amp)
    if args.amp:
        raise InputError("An ONNX file has its own precision. Drop --amp, and export with --half.")
    return OnnxInferencer(args.checkpoint, args.device, test_cfg)


def run(args: Namespace) -> None:
    given = parse_inputs(args.input)
    writer = Writer(_predictor(args), args.out, args.panels, args.arrays, args.unsure, args.labels)
    # A service manager stops a program with SIGTERM, which should cost no more than Ctrl-C.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.pair_within is not None or is_recording(given):
            count = predict_recording(writer, given, args.pair_within)
        else:
            count = predict_files(writer, given)
    finally:
        signal.signal(signal.SIGTERM, before)
        for line in writer.health.summary():
            print(line)
    marks = (
        f". Unsure pixels are {writer.labels.unsure}" if writer.labels and args.unsure < 1 else ""
    )
    print(f"Wrote the results of {count} to {args.out}{marks}")
