import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from sklearn.metrics import confusion_matrix, f1_score, jaccard_score

from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.by_class import confusion_table
from mmseg_ecolaf.report.published import published_scores
from mmseg_ecolaf.report.tables import fullest
from mmseg_ecolaf.visualization.tiles import error_colour

from helpers import ROOT, ecolaf, refusal, score

STORED = ROOT / "tests" / "stored" / "report_v1.json"


def run(name, **changes):
    Path(name).mkdir()
    Path(name, "robustness.json").write_text(
        json.dumps({**json.loads(STORED.read_text()), **changes})
    )
    return name


def written(extension):
    return Path(f"work_dirs/report/report.{extension}").read_text(encoding="utf-8-sig")


def test_expected_scores_match_the_benchmarks_check_values():
    published = published_scores("DeLiVERDataset")
    for method, expected in (("CMNeXt", 43.85), ("ECoLaF-SegFormer", 42.96)):
        assert published[f"{method} (published)"]["expected"]["0.2"] == pytest.approx(
            expected, abs=0.005
        )


def test_a_version_1_report_opens_whole_and_every_format_has_its_scores():
    stored = json.loads(STORED.read_text())
    assert record.read(STORED) == stored
    ecolaf("report", run("first"), run("second"))
    value = stored["failures"]["zeroed"]["subsets"]["depth"]["mIoU"]
    assert ["mIoU (%), failure: zeroed", "depth", "second", str(value)] in csv.reader(
        written("csv").splitlines()
    )
    assert all(f"{value:.2f}" in written(extension) for extension in ("md", "tex", "html"))
    assert "<svg" in written("html") and "http" not in written("html")


def test_users_text_stays_text():
    ecolaf("report", run("=SUM(1)"), run("<b>a_b&|"))
    assert "<b>" not in written("html") and "&lt;b&gt;a_b&amp;" in written("html")
    assert ",'=SUM(1)," in written("csv") and ",=SUM" not in written("csv")
    assert r"a\_b\&" in written("tex") and r"\<b\>a_b\&\|" in written("md")


@pytest.mark.parametrize(
    "change",
    [
        dict(split="train"),
        dict(classes=list("xyz")),
        dict(sample_digest="0"),
        dict(absent_classes="count as 0"),
    ],
)
def test_runs_on_different_data_are_not_compared(change):
    assert "not comparable" in refusal("report", run("first"), run("second", **change))


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', STORED.read_text()[:300]])
def test_a_damaged_report_is_named(text):
    Path("bad.json").write_text(text)
    assert "bad.json is damaged" in refusal("report", "bad.json")


def test_a_newer_report_asks_for_an_upgrade():
    assert "Upgrade" in refusal("report", run("first", version=2))


def test_published_columns_are_marked_and_need_the_official_split():
    ecolaf("report", run("ours", dataset="MCubeSDataset", samples=102), "--published")
    assert "CMNeXt (published)" in written("md") and "51.54" in written("md")
    assert "102 samples" in refusal("report", run("few", dataset="MCubeSDataset"), "--published")


def test_expected_scores_of_runs_with_other_sensors_are_not_set_side_by_side():
    stored = json.loads(STORED.read_text())
    alone = {"depth": stored["failures"]["zeroed"]["subsets"]["depth"]}
    failures = {"zeroed": record.failure_entry(alone, "mIoU", 1)}
    ecolaf("report", run("all"), run("one", sensors=["depth"], failures=failures))
    rows = [row for row in csv.reader(written("csv").splitlines()) if row[1] == "E(0.2)"]
    assert {row[2] for row in rows} == {"all"}


def cell(table, row, column):
    (value,) = (
        r[3] for r in csv.reader(written("csv").splitlines()) if r[:3] == [table, row, column]
    )
    return float(value)


def test_a_stored_report_gains_dice_and_means_without_the_background():
    stored = json.loads(STORED.read_text())
    true, predicted = np.random.default_rng(0).choice(3, (2, 500), p=[0.7, 0.2, 0.1])
    for entry in stored["failures"].values():
        for name, scores in entry["subsets"].items():
            scores["confusion"] = confusion_matrix(true, predicted * (name != "depth")).tolist()
    ecolaf("report", run("old", failures=stored["failures"]))
    first, second, _ = stored["classes"]
    dice, title = (
        100 * f1_score(true, predicted, average=None),
        f"(%) without '{first}', failure: zeroed",
    )
    assert cell("Dice (%) by class: old, zeroed", "rgb", second) == pytest.approx(dice[1])
    assert cell(f"Mean Dice {title}", "rgb", "old") == pytest.approx(dice[1:].mean())
    assert cell(f"Mean IoU {title}", "depth", "old") == 0  # it finds nothing but background


def test_a_test_writes_a_page_with_the_costs_the_curves_and_the_worst_frames(paper, tmp_path):
    work_dir = shutil.copytree(paper.folder, tmp_path / "run")
    (tmp_path / "night.txt").write_text("test1\ntest3")
    night = f"test_dataloader.dataset.conditions.night={tmp_path}/night.txt"
    report = score(paper.config, paper.checkpoint, work_dir, night, flags=["--out", "labels"])
    headings = re.findall("<h2>(.*?)[,:<]", (work_dir / "report.html").read_text())
    assert headings[:3] == ["What each sensor&#39;s loss costs", "Training", "The worst frames"]

    assert (work_dir / "report.html").read_text().count("data:image/jpeg") == 5

    def pixels(stem):
        true, predicted = (
            np.array(Image.open(p / "labels" / f"{stem}.png")) for p in (paper.data, tmp_path)
        )
        return true[true != 255], predicted[true != 255]

    wrong = {f"test{n}": 100 * np.not_equal(*pixels(f"test{n}")).mean() for n in range(5)}
    assert [frame["sample"] for frame in report["worst"]] == sorted(wrong, key=wrong.get)[::-1]
    true, predicted = np.hstack([pixels("test1"), pixels("test3")])
    expected = 100 * jaccard_score(true, predicted, average="macro")
    assert report["conditions"]["night"]["mIoU"] == pytest.approx(expected)


def test_the_reports_threshold_gives_its_coverage_and_accuracy_in_predict(robust, tmp_path):
    scores = score(robust.config, robust.checkpoint, tmp_path)["failures"]["zeroed"]["subsets"][
        "rgb+depth+nir"
    ]
    inputs = [f"{name}={robust.data / name}" for name in ("rgb", "depth", "nir")]
    ecolaf(
        "predict",
        robust.checkpoint,
        "--input",
        *inputs,
        "--out",
        "out",
        "--no-panels",
        "--unsure",
        scores["unsure"]["80"],
    )
    true, predicted = (
        np.array([Image.open(folder / f"test{n}.png") for n in range(5)])[:, 2:]
        for folder in (robust.data / "labels", Path("out"))
    )
    answered = predicted != 255
    assert answered.mean() == pytest.approx(0.8, abs=0.005)
    assert 100 * (true == predicted)[answered].mean() == pytest.approx(
        scores["coverage"]["80"], abs=0.1
    )


def test_a_small_threshold_is_not_printed_as_zero():
    report = json.loads(STORED.read_text())
    fullest(report).update(coverage={"95": 99.5}, unsure={"95": 0.000123456})
    ecolaf("report", run("sure", **report))
    assert re.search(r"\| 95 +\| +99.500 \| +0.000123 \|", written("md"))


def test_each_class_has_scikit_learns_scores_and_a_row_of_the_confusion_matrix(
    paper, tmp_path, capsys
):
    report = score(paper.config, paper.checkpoint, tmp_path, flags=["--out", "labels"])
    true, found = (
        np.stack([Image.open(folder / f"test{n}.png") for n in range(5)])[:, 2:].ravel()
        for folder in (paper.data / "labels", Path("labels"))
    )
    measures = (metrics.jaccard_score, metrics.precision_score, metrics.recall_score)
    expected = [100 * measure(true, found, average=None)[1] for measure in measures]
    printed = capsys.readouterr().out
    assert re.search(r"\| box +" + "".join(rf"\| +{x:.1f} " for x in expected), printed)
    assert "only 5 frames" in printed
    (table,) = confusion_table("run", report)
    matrix = 100 * metrics.confusion_matrix(true, found, normalize="true")
    np.testing.assert_allclose([row for _, row in table.rows], matrix)
    assert table.title.removesuffix("run") in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_errors_never_have_the_colour_of_a_class(seed):
    palette = [(230, 30, 40), *np.random.default_rng(seed).integers(256, size=(20 * seed, 3))]
    assert np.linalg.norm(np.subtract(palette, error_colour(palette)), axis=1).min() > 40
