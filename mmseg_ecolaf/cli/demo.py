"""``ecolaf demo``: the paper's recipe and the robust one, on synthetic scenes."""

from argparse import Namespace
from pathlib import Path

from ..apis.experiment import train_and_test
from ..apis.inferencer import SensorInferencer
from ..config_files import configs_folder
from ..datasets.synthetic import write_scenes
from ..report import record
from ..report.tables import subset_table
from ..report.text import markdown_table
from ..report.write import write_report
from .inputs import parse_inputs
from .predict import predict_files
from .writer import Writer

_RECIPES = {"paper": "ecolaf_demo.py", "robust": "ecolaf_demo_robust.py"}


def _draw_panel(checkpoint: Path, data: Path, out: Path) -> Path:
    """Predict one scene with half of its RGB frame blacked out."""
    inferencer = SensorInferencer(
        checkpoint, test_cfg={"drop_modalities": "rgb", "failure": "region"}
    )
    inputs = [
        f"{sensor.name}={path}"
        for sensor in inferencer.model.modalities
        for source in sensor.files
        for path in (data / source.folder).glob("test_0000.*")
    ]
    predict_files(Writer(inferencer, out), parse_inputs(inputs))
    return out / "panels" / "test_0000.jpg"


def run(args: Namespace) -> None:
    out = args.out
    data = out.resolve() / "synthetic_data"
    print("Generating synthetic scenes: RGB, polarisation angle and degree, near infrared.")
    write_scenes(data, {"train": 160, "val": 24, "test": 24})
    for name, config in _RECIPES.items():
        environment = {"ECOLAF_DATA_ROOT": str(data)}
        checkpoint = train_and_test(configs_folder() / config, out / name, environment=environment)
    picture = _draw_panel(checkpoint, data, out / "prediction")
    remark = "Synthetic scenes in MCubeS's layout. These are not scores on MCubeS."
    write_report([out / name for name in _RECIPES], out, remarks=[remark])

    zeroed = {name: record.read(out / name)["failures"]["zeroed"] for name in _RECIPES}
    print("\nmIoU (%) on synthetic scenes. Failed sensors are zeroed, and the model is not told.")
    print(markdown_table(subset_table("", zeroed, "mIoU")), end="\n\n")
    for title, subset in ("All sensors", "rgb+aolp+dolp+nir"), ("Without RGB", "aolp+dolp+nir"):
        scores = (
            f"{name} {entry['subsets'][subset]['mIoU']:.1f}" for name, entry in zeroed.items()
        )
        print(f"{title}: {', '.join(scores)}")
    print(f"\nPicture: {picture.resolve()}\nReport:  {(out / 'report.html').resolve()}")
