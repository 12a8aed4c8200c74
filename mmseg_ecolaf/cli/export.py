"""``ecolaf export``: a checkpoint as one ONNX file."""

from argparse import Namespace

from ..apis.export import export_onnx


def run(args: Namespace) -> None:
    out = args.out or args.checkpoint.with_suffix(".onnx")
    agreement = export_onnx(args.checkpoint, out)
    print(f"Wrote {out}. ONNX Runtime and PyTorch agree on at least {agreement:.3%} of pixels.")
