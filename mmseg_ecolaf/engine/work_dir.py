"""Finding a run's files, and keeping them when another run starts in their folder."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

POINTER = "last_checkpoint"
# It marks a run for which `load_from` gave only the first weights.
STARTED = ".started_from_weights"
EARLIER = "earlier_runs"
# The weights that a finished training hands over.
FINAL = "model.pth"
_RESULTS = (POINTER, FINAL, "robustness.json", "report.html", "confusion.png", "coverage.png")


def last_checkpoint(work_dir: str | Path) -> Path | None:
    """The host's pointer holds an absolute path, which in a copied folder names the original."""
    pointer = Path(work_dir, POINTER)
    if not pointer.is_file():
        return None
    named = Path(pointer.read_text().strip())
    return next((path for path in (pointer.with_name(named.name), named) if path.is_file()), None)


def set_aside(work_dir: Path, checkpoints: Iterable[Path]) -> Path | None:
    """Move an earlier run's checkpoints and scores into a folder of their own, and return it."""
    results = [path for name in _RESULTS if (path := work_dir / name).is_file()]
    files = sorted(set(checkpoints)) + results
    if not files:
        return None
    last = last_checkpoint(work_dir)
    ended = time.strftime("%Y%m%d_%H%M%S", time.localtime(max(f.stat().st_mtime for f in files)))
    folder = files[0].parent / EARLIER / ended
    while folder.exists():
        folder = folder.with_name(f"{folder.name}+")
    folder.mkdir(parents=True)
    for file in files:
        shutil.move(file, folder / file.name)
    if last is not None and (folder / last.name).is_file():
        (folder / POINTER).write_text(str((folder / last.name).resolve()))
    return folder
