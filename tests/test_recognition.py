import json
import shutil
import statistics
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.registry import init_default_scope
from onnxruntime import InferenceSession

from mmseg_ecolaf.apis import SensorInferencer, experiment
from mmseg_ecolaf.config_files import load_config
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.evaluation.tally import by_coverage
from mmseg_ecolaf.io.decode import decode
from mmseg_ecolaf.recognition import FitSquare, NeighbourHead
from mmseg_ecolaf.recognition.streams import CrossModalAttention

from mmpretrain.registry import DATASETS, MODELS

from helpers import CONFIGS, SMALL_VIT, ecolaf, read_report, real_data, refusal, save, score, train

ROWS = ("rgb", "depth", "concat", "attention", "dirichlet", "ecolaf")
SMALL = [
    "model.from_scratch=True", "model.num_classes=2", "model.stream.channels=8",
    "model.stream.backbone.stem_channels=8", "model.stream.backbone.base_channels=8",
    "model.stream.backbone.num_stages=1", "model.stream.backbone.strides=[1]",
    "model.stream.backbone.dilations=[1]", "model.stream.backbone.out_indices=[0]",
    "train_cfg.max_epochs=4", "train_dataloader.batch_size=4",
    "train_dataloader.num_workers=0", "train_dataloader.dataset.pipeline.2.side=32",
    "test_dataloader.num_workers=0", "test_dataloader.dataset.pipeline.2.side=32",
]  # fmt: skip
SAMPLE = "rgbd-dataset/apple/apple_1/apple_1_2_1"


def config_of(row):
    return CONFIGS / "recognition" / f"emdl_{row}_washington.py"


def write_washington(root):
    random = np.random.default_rng(0)
    for colour, category in enumerate(("apple", "cell_phone")):
        for instance, video, frame in np.ndindex(2, 3, 3):
            name = f"{category}_{instance + 1}"
            stem = root / "rgbd-dataset" / category / name / f"{name}_{2**video}_{(1, 2, 6)[frame]}"
            shape = random.integers(20, 30, 2)
            save(
                f"{stem}_crop.png",
                np.uint8(random.integers(60, size=(*shape, 3)) + 150 * np.eye(3)[colour]),
            )
            save(
                f"{stem}_depthcrop.png",
                np.uint16(random.integers(5, size=shape) + 600 + 300 * colour),
            )
            Path(f"{stem}_loc.txt").write_text("300,200\n")
    save(
        root / f"{SAMPLE[:-1]}6_depthcrop.png",
        0 * decode(root / f"{SAMPLE[:-1]}6_depthcrop.png").pixels,
    )
    trials = (f"****** trial {n} ******\napple_{n}\ncell_phone_{n}\n\n\n" for n in (1, 2))
    (root / "testinstance_ids.txt").write_text("".join(trials))
    return root


def use(monkeypatch, root, trial="1"):
    for name, value in (("DATA_ROOT", root), ("STREAM", "resnet18"), ("TRIAL", trial)):
        monkeypatch.setenv(f"ECOLAF_{name}", str(value))


def dataset(split, **changes):
    init_default_scope("mmpretrain")
    return DATASETS.build(
        {**load_config(config_of("concat"))[f"{split}_dataloader"].dataset, **changes}
    )


def stems(split, **changes):
    built = dataset(split, **changes)
    return [built.get_data_info(i)["sample_id"].rpartition("/")[2] for i in range(len(built))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("washington")
    root = write_washington(folder / "data")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use(monkeypatch, root)
        monkeypatch.chdir(folder)
        runs = {
            row: train(config_of(row), folder / "work_dirs" / config_of(row).stem, *SMALL)
            for row in ROWS
        }
    return SimpleNamespace(root=root, folder=folder, **runs)


@pytest.fixture
def root(tmp_path, monkeypatch):
    use(monkeypatch, write_washington(tmp_path / "data"))
    return tmp_path / "data"


def test_splits_follow_the_official_protocols(root):
    frames = [f"_{video}_{frame}" for video in (1, 2, 4) for frame in (1, 6)]
    assert stems("test", trial=2) == [
        name + f for name in ("apple_2", "cell_phone_2") for f in frames
    ]
    assert stems("train", trial=2) == [
        name + f for name in ("apple_1", "cell_phone_1") for f in frames
    ]
    videos = [
        {stem.split("_")[-2] for stem in stems(split, trial="instance")}
        for split in ("train", "test")
    ]
    assert videos == [{"1", "4"}, {"2"}]
    assert not any(
        "apple_2" in stem for stem in stems("train", trial="instance", unseen=["apple_2"])
    )


def test_the_real_slice_has_seven_instances(monkeypatch):
    use(monkeypatch, real_data("washington"), "instance")
    assert len(dataset("train").metainfo["classes"]) == 7
    assert len(dataset("train")) + len(dataset("test")) == 479


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("apple_1\n", "line 1"),
        ("*** trial 1 ***\napple_1\npear_1\n", "line 3: 'pear_1'"),
        ("*** trial 1 ***\napple_1\napple_2\n", "line 3: the trial already"),
        ("*** trial 1 ***\napple_1\n", "no instance of 'cell_phone'"),
    ],
)
def test_a_malformed_trial_list_is_named_with_its_line(root, text, message):
    (root / "testinstance_ids.txt").write_text(text)
    with pytest.raises(InputError, match=f"testinstance_ids.txt.*{message}"):
        dataset("train")


@pytest.mark.parametrize("text", ["", "300;200", "0,5", "1,2,3"])
def test_a_malformed_location_is_named_with_its_line(root, text):
    (root / f"{SAMPLE}_loc.txt").write_text(text)
    assert "apple_1_2_1_loc.txt, line 1" in refusal("check-data", config_of("concat"))


def test_the_long_side_is_resized_and_the_rest_is_black():
    square = FitSquare(227)({"img": np.full((50, 100, 6), 9, np.uint8)})["img"]
    assert square.shape == (227, 227, 6) and (square[56:170] == 9).all()
    assert not square[:56].any() and not square[170:].any()


def test_attention_is_the_papers_equation():
    torch.manual_seed(0)
    attention, (rgb, depth) = CrossModalAttention(4), torch.randn(2, 1, 4, 2, 3)
    first, second = rgb[0].flatten(1).T, depth[0].flatten(1).T
    weights = (attention.query(first) @ attention.key(second).T / 4**0.5).softmax(1)
    torch.testing.assert_close(
        attention(rgb, depth)[0].flatten(1).T, weights @ attention.value(second)
    )


@pytest.mark.parametrize("join", ["attention_add", "attention_concat"])
def test_alexnet_streams_use_every_parameter(join):
    init_default_scope("mmpretrain")
    model = MODELS.build({**load_config(config_of("dirichlet")).model, "join": join})
    model(torch.randn(1, 6, 227, 227))[0, 0].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_coverage_matches_a_worked_example():
    # By rising uncertainty: 4 right, then 2 right and 2 wrong, then 2 wrong.
    curve = by_coverage(torch.tensor([[4, 2, 0], [0, 2, 2]]))[0]
    assert [curve[c] for c in ("100", "80", "60", "40")] == pytest.approx([60, 75, 500 / 6, 100])


@pytest.mark.parametrize("row", ROWS)
def test_each_config_tests_and_survives_a_blank_depth_crop(trained, tmp_path, monkeypatch, row):
    use(monkeypatch, trained.root)
    flags, options = [], SMALL
    if row == "ecolaf":  # MMPreTrain applies the options after it has wrapped the model for TTA
        flags = ["--tta", "--show-dir", "shown"]
        options = [option.replace("model.", "model.module.") for option in SMALL]
    report = score(config_of(row), getattr(trained, row), tmp_path, *options, flags=flags)
    subsets = report["failures"]["zeroed"]["subsets"]
    assert len(subsets) == (1 if row in ("rgb", "depth") else 3)
    assert all(
        scores["nll"] is not None and np.sum(scores["confusion"]) == 12
        for scores in subsets.values()
    )
    assert (tmp_path / "confusion.png").is_file() and (tmp_path / "coverage.png").is_file()
    assert len(list(tmp_path.glob("shown/*.png"))) == (12 if flags else 0)
    ecolaf("report", tmp_path)


def test_unseen_classes_are_scored_by_uncertainty_alone(root, tmp_path, monkeypatch):
    use(monkeypatch, root, "instance")
    unseen = [f"{s}_dataloader.dataset.unseen=[apple_2,cell_phone_2]" for s in ("train", "test")]
    options = [*SMALL, *unseen, "model.head.type=DirichletHead", "model.head.form=sensoy"]
    report = score(
        config_of("rgb"), train(config_of("rgb"), tmp_path, *options), tmp_path, *options
    )
    scores = report["failures"]["zeroed"]["subsets"]["rgb"]
    inferencer = SensorInferencer(tmp_path / "epoch_4.pth")
    known, novel = (
        [float(inferencer(str(path))["uncertainty"]) for path in root.rglob(f"*_{n}_2_?_crop.png")]
        for n in (1, 2)
    )
    assert np.sum(scores["confusion"]) == 6
    assert [scores["mean_uncertainty"], scores["unseen_uncertainty"]] == pytest.approx(
        [np.mean(known), np.mean(novel)], abs=1e-5
    )
    assert scores["unseen_auroc"] == pytest.approx(np.greater.outer(novel, known).mean(), abs=0.15)


def test_weights_from_another_trial_are_refused(trained, monkeypatch):
    use(monkeypatch, trained.root, "2")
    options = ["--cfg-options", *SMALL]
    assert "Train emdl_rgb_washington.py first" in refusal("train", config_of("concat"), *options)
    assert "has trained on" in refusal("test", config_of("concat"), trained.concat, *options)
    streams = f"default_hooks.stages.streams.rgb={trained.rgb}"
    assert "holds out" in refusal("train", config_of("concat"), *options, streams)


def test_trials_run_every_stage_once_and_report_the_deviation(root, monkeypatch, capsys):
    commands = []

    def run_here(arguments, log, environment):
        commands.append(arguments[0])
        monkeypatch.setenv("ECOLAF_TRIAL", environment["ECOLAF_TRIAL"])
        ecolaf(*arguments)

    monkeypatch.setattr(experiment, "_run", run_here)
    command = (
        "trials",
        config_of("dirichlet"),
        "--trials",
        1,
        2,
        "--out",
        "out",
        "--cfg-options",
        *SMALL,
    )
    ecolaf(*command)
    assert len(commands) == 12
    shutil.rmtree("out/trial_2/emdl_dirichlet_washington")
    ecolaf(*command)
    assert len(commands) == 14
    reports = [read_report(Path(f"out/trial_{n}/emdl_dirichlet_washington")) for n in (1, 2)]
    scores = [
        report["failures"]["zeroed"]["subsets"]["rgb+depth"]["accuracy"] for report in reports
    ]
    assert (
        f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}"
        in capsys.readouterr().out
    )
    assert "other settings" in refusal(*command, "train_cfg.max_epochs=5")

    # The streams are reused, and never see an option of the fusion.
    configs = shutil.copytree(CONFIGS, Path("configs")) / "recognition"
    fused = ("trials", configs / "emdl_ecolaf_washington.py", "--trials", 1, *command[5:])
    ecolaf(*fused, "model.fusion.discount=False")
    assert len(commands) == 16
    with (configs / "_base_/emdl.py").open("a") as base:
        base.write("randomness.update(seed=1)")
    assert "other settings" in refusal(*fused, "model.fusion.discount=False")


@pytest.mark.parametrize("row", ["dirichlet", "ecolaf"])
def test_predict_and_export_take_classifiers(trained, row):
    checkpoint, folder = getattr(trained, row), (trained.root / SAMPLE).parent
    predict = ("predict", checkpoint, "--input", f"rgb={folder}", f"depth={folder}", "--arrays")
    ecolaf(*predict, "--out", "sure")
    ecolaf(*predict, "--out", "unsure", "--unsure", 0)
    answer = json.loads(Path("sure/apple_1_2_1.json").read_text())
    assert answer["label"] == max(answer["probabilities"], key=answer["probabilities"].get)
    assert json.loads(Path("unsure/apple_1_2_1.json").read_text())["label"] == "unsure"

    ecolaf("export", checkpoint, "--out", "model.onnx")
    inputs = {
        "rgb": f"{trained.root / SAMPLE}_crop.png",
        "depth": f"{trained.root / SAMPLE}_depthcrop.png",
    }
    pixels = SensorInferencer(checkpoint).pipeline(inputs)["inputs"][None].numpy() / np.float32(255)
    feed = {"rgb": pixels[:, :3], "depth": pixels[:, 3:], "presence": np.ones((1, 2), np.float32)}
    (probabilities,) = InferenceSession("model.onnx").run(["probabilities"], feed)
    assert probabilities[0] == pytest.approx(list(answer["probabilities"].values()), abs=1e-4)


def test_neighbour_evidence_fades_with_distance_and_with_a_useless_sensor():
    torch.manual_seed(0)
    labels, recordings = torch.arange(120) % 3, torch.arange(120) // 60
    noise, centres = torch.randn(120, 16), 6 * torch.eye(4, 16)
    useful, useless = NeighbourHead([16], 3), NeighbourHead([16], 3)
    useful.fit(centres[labels] + noise, labels, recordings)
    useless.fit(noise, labels, recordings)
    queries = [(centres * torch.tensor([[1], [1], [1], [2]]))[..., None, None]]
    mass = useful(queries).exp()[..., 0, 0]
    assert (mass[:3].diagonal() > 0.9).all() and mass[3, -1] > 0.95
    assert (useless([noise[:9, :, None, None]]).exp()[:, -1] > 0.8).all()


def test_the_recommended_classifier_is_unsure_of_a_new_object_also_in_onnx(root, tmp_path):
    config = CONFIGS / "recognition" / "dinov2_washington.py"
    options = [o for o in SMALL if "stream" not in o and "epochs" not in o]
    options += [*SMALL_VIT, "train_cfg.max_iters=40", "model.backbone.out_indices=[1]"]
    checkpoint = train(config, tmp_path, *options)
    report = score(config, checkpoint, tmp_path, *options)
    assert report["failures"]["removed"]["subsets"]["rgb"]["accuracy"] == 100
    known = decode(root / "rgbd-dataset/apple/apple_2/apple_2_2_1_crop.png").pixels
    save("in/known.png", known)
    save("in/blue.png", known[..., ::-1])
    ecolaf("predict", checkpoint, "--input", "rgb=in", "--out", "out", "--unsure", 0.9)
    answers = [json.loads(Path(f"out/{name}.json").read_text()) for name in ("known", "blue")]
    assert [answer["label"] for answer in answers] == ["apple", "unsure"]

    ecolaf("export", checkpoint, "--out", "model.onnx")
    pixels = SensorInferencer(checkpoint).pipeline(dict(rgb=known))["inputs"][None] / 255
    feed = dict(
        rgb=pixels[:, :3].numpy(), depth=pixels[:, 3:].numpy(), presence=np.float32([[1, 0]])
    )
    (uncertainty,) = InferenceSession("model.onnx").run(["uncertainty"], feed)
    assert uncertainty.item() == pytest.approx(answers[0]["uncertainty"], abs=1e-3)
