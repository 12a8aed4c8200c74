"""Writing files whole, and never over someone else's."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import uuid4

from PIL import Image

from .errors import InputError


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


@contextmanager
def kept_if_stopped() -> Iterator[ExitStack]:
    """A stack of files that grow as work goes on. They are finished as usual, however it ends."""
    files = ExitStack()
    try:
        yield files
    finally:
        files.close()


def inert(text: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def picture_bytes(pixels: Any, extension: str) -> bytes:
    """A grey or RGB array as a PNG or JPEG file, favouring speed over size."""
    file = BytesIO()
    file.name = f"picture.{extension}"  # Pillow picks the format by it
    Image.fromarray(pixels).save(file, compress_level=1, quality=92)
    return file.getvalue()


def save_picture(picture: Any, path: str | Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(picture_bytes(picture, scratch.suffix[1:]))


class ResultFolder:
    """A folder of results, which replaces only the files that it wrote itself.

    A hidden ledger lists their digests, so a result that someone has edited is safe too.
    """

    LEDGER = ".ecolaf-results"

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        ledger = self.folder / self.LEDGER
        self._written = set(ledger.read_text().split()) if ledger.is_file() else set()

    def _mark(self, path: Path, content: Path) -> str:
        digest = blake2b(os.fsencode(path.relative_to(self.folder).as_posix()), digest_size=12)
        with content.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
        return digest.hexdigest()

    def owns(self, path: Path) -> bool:
        return path.is_file() and self._mark(path, path) in self._written

    def check(self, path: Path) -> None:
        if path.exists() and not self.owns(path):
            raise InputError(
                f"{path} exists, and is not a result as this tool wrote it. Choose another --out, "
                "or move that file away."
            )

    def discard(self, path: Path) -> None:
        """Remove an earlier result."""
        if self.owns(path):
            path.unlink()

    def holds_results(self) -> bool:
        return bool(self._written) and any(map(self.owns, self.folder.rglob("*")))

    def clear(self) -> None:
        """Remove every earlier result."""
        for path in self.folder.rglob("*") if self._written else ():
            self.discard(path)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Like :func:`atomic_path`. The ledger's entry is written before the file appears."""
        self.check(path)
        with atomic_path(path) as scratch:
            yield scratch
            self._written.add(mark := self._mark(path, scratch))
            with (self.folder / self.LEDGER).open("a") as ledger:
                ledger.write(f"{mark}\n")

    def write(self, path: Path, content: bytes) -> None:
        with self.writing(path) as scratch:
            scratch.write_bytes(content)
