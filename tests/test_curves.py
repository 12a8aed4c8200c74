"""Failures of light and lens, and any failure swept over its severities."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.evaluation.plan import curve_failures
from mmseg_ecolaf.failures import Failure, FailureContext
from mmseg_ecolaf.failures.modes import failure_names
from mmseg_ecolaf.sensors import Modality

from helpers import ROOT, ecolaf, refusal, score

COLOUR = Modality("rgb", 3, mean=(0.5, 0.4, 0.3), std=0.25)
METRES = Modality("depth", 1, scale=1000, mean=2.8, std=1.4)


def scene(channels):
    coarse = torch.rand(1, channels, 12, 16, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(coarse, (96, 128), mode="bilinear")[0]).round() / 255


def failed(text, values, sensor=COLOUR):
    context = FailureContext(sensor, "0", other_frame=values.flip(1))
    return context.to_values(Failure.parse(text).apply(context.from_values(values), context))


def test_compression_is_pillows_jpeg():
    values, file = scene(3), io.BytesIO()
    Image.fromarray((255 * values).round().byte().permute(1, 2, 0).numpy()).save(
        file, "JPEG", quality=20
    )
    ours = 255 * failed("compression:0.8", values).permute(1, 2, 0).numpy()
    theirs = np.array(Image.open(file))
    lost = np.abs(255 * values.permute(1, 2, 0).numpy() - theirs).mean()
    # Pillow computes in whole numbers, so a few cosines are rounded the other way.
    assert np.abs(ours - theirs).mean() < lost / 4


def test_light_and_lens_failures_do_what_their_names_say():
    values = scene(3)
    assert failed("dusk:0.8", values).mean() == pytest.approx(0.2 * values.mean().item(), abs=0.002)
    assert failed("haze:1", values).numpy() == pytest.approx(0.8, abs=1e-6)
    glare = failed("glare", values)
    assert (glare > values - 1e-6).all() and glare.max() == pytest.approx(1)
    point = torch.zeros(3, 100, 100)
    point[:, 50, 50] = 1
    streak = failed("motion_blur:0.1", point)[0]
    assert streak.sum() == pytest.approx(1, abs=0.01) and 8 <= (streak > 0.01).sum() <= 11


@pytest.mark.parametrize("name", ["compression", "dusk:0.01", "glare:0.01"])
def test_values_beyond_full_scale_are_not_clipped(name):
    depth = 1 + 5 * scene(1)
    assert failed(name, depth, METRES).mean() == pytest.approx(depth.mean().item(), rel=0.03)


@pytest.mark.parametrize("name", sorted({*failure_names()} - {"covered", "lagging", "frozen"}))
def test_each_step_of_a_curve_does_more_damage(name):
    values = scene(3)
    errors = [(failed(f.label, values) - values).abs().mean() for f in Failure.curve(name)]
    assert errors[0] > 0 and errors == sorted(set(errors))


def test_severities_may_be_listed_and_a_bad_one_is_refused():
    assert [f.label for f in curve_failures("noise:2:0.1")] == ["noise:0.1", "noise:2"]
    with pytest.raises(InputError, match="Bad severity in 'blur:7'"):
        curve_failures(["blur:0.1:7"])


def test_a_curves_references_equal_separate_runs(robust, tmp_path):
    run, hook = (robust.config, robust.checkpoint, tmp_path), "default_hooks.robustness"
    options = f"{hook}.failures=[removed,region:0.3]", f"{hook}.subsets=rgb+nir"
    checked = score(*run, *options, f"{hook}.curves=[region,nm:1]")
    assert "depth, region:0.3" in (tmp_path / "report.html").read_text()
    blind = score(*run, *options, "model.health=None")["failures"]
    points = {(p["sensor"], p["severity"]): p for p in checked["curves"]}
    assert len(points) == 3 * 3 + 1 and points["rgb+depth+nir", 1]["removed"] is None
    expected = [
        checked["failures"]["region:0.3"],
        blind["region:0.3"],
        checked["failures"]["removed"],
    ]
    found = [points["depth", 0.3][key] for key in ("score", "blind", "removed")]
    assert found == [entry["mean"] for entry in expected] and len(set(found)) > 1
    dropped = f"{hook}.curves=all", "model.test_cfg.drop_modalities=rgb"
    assert "each sensor in turn" in refusal("test", *run[:2], "--cfg-options", *dropped)


def test_the_report_marks_where_a_reference_wins_by_over_a_point():
    report = json.loads((ROOT / "tests/stored/report_v1.json").read_text())
    scores = [(60, 60.9, 40), (50, 52, 40), (30, 20, 40)]
    report["curves"] = [
        dict(
            failure="noise", severity=n + 1, sensor="<b>", score=ours, blind=blind, removed=removed
        )
        for n, (ours, blind, removed) in enumerate(scores)
    ]
    Path("robustness.json").write_text(json.dumps(report))
    ecolaf("report", "robustness.json", "--out", "out")
    rows = [row for row in Path("out/report.md").read_text().splitlines() if "noise:" in row]
    assert [row.split("|")[2].strip() for row in rows] == ["60.0", "§ 50.0", "¶ 30.0"]
    page = Path("out/report.html").read_text()
    assert page.count('class="lost"') == 2 and "<b>" not in page and "blindly scores" in page
