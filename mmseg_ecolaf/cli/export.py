"""``ecolaf export``: a checkpoint as one ONNX file."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..apis.checkpoint import load_model
from ..apis.export import export_onnx
from ..errors import InputError
from .inputs import Sample, find_samples, parse_inputs


def _samples(checkpoint: Path, arguments: Sequence[str]) -> list[Sample]:
    given, (model, description) = parse_inputs(arguments), load_model(checkpoint)
    if lacking := [name for name in model.modalities.names if name not in given]:
        raise InputError(f"Every expert must be checked. Add the frames of {lacking[0]}=FOLDER.")
    return list(find_samples(given, model.modalities, description)[0].values())


def run(args: Namespace) -> None:
    out, frames = args.out or args.checkpoint.with_suffix(".onnx"), args.int8 or args.half
    samples = _samples(args.checkpoint, frames) if frames else []
    if frames:
        found = export_onnx(
            args.checkpoint, out, args.plain, "int8" if args.int8 else "half", samples
        )
        cost = f" The rest should cost at most {found.lost:.2f} points of accuracy."
    else:
        found, cost = export_onnx(args.checkpoint, out, args.plain), ""
    print(
        f"Wrote {out}. ONNX Runtime and PyTorch agree on at least {found.agreement:.3%} of "
        f"pixels.{cost}"
    )
