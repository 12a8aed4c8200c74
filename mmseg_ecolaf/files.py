"""Writing a file so that readers see all of it or none of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` once the block has finished."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_picture(picture: Any, path: str | Path) -> None:
    """Save a Pillow image as the PNG or JPEG that ``path`` names, favouring speed over size."""
    with atomic_path(path) as scratch:
        picture.save(scratch, compress_level=1, quality=92, subsampling=0)
