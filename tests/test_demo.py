from pathlib import Path

from mmseg_ecolaf.apis import experiment

from helpers import ecolaf, read_report


def test_the_demo_prints_its_scores_and_ends_with_its_report(monkeypatch, capsys):
    shorter = ["train_cfg.max_epochs=1", "default_hooks.robustness.failures=zeroed"]
    shorter += [f"{split}_dataloader.dataset.indices=8" for split in ("train", "val", "test")]

    def run_here(arguments, log, environment):
        monkeypatch.setenv("ECOLAF_DATA_ROOT", environment["ECOLAF_DATA_ROOT"])
        ecolaf(*arguments, "--cfg-options", *shorter)

    monkeypatch.setattr(experiment, "_run", run_here)
    ecolaf("demo", "--out", "out")
    printed = capsys.readouterr().out
    subsets = read_report(Path("out/paper"))["failures"]["zeroed"]["subsets"]
    assert f"Without RGB: paper {subsets['aolp+dolp+nir']['mIoU']:.1f}," in printed
    picture, report = (Path(line.split(maxsplit=1)[1]) for line in printed.splitlines()[-2:])
    assert picture.is_file() and "Synthetic scenes" in report.read_text()
