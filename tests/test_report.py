import csv
import json
from pathlib import Path

import pytest

from mmseg_ecolaf.report import record
from mmseg_ecolaf.report.published import published_scores

from helpers import ROOT, ecolaf, refusal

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
