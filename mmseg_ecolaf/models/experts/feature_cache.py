"""A frozen backbone's features on disk, named by everything that they depend on."""

import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from threading import Lock

import torch
from safetensors.torch import load, save
from torch import Tensor

from ...files import atomic_path

_SUFFIX = ".features"
_CHECKSUM_BYTES = 4
# A scratch file of this age belongs to a run that was killed.
_ABANDONED_SECONDS = 3600
_WRITING = Lock()  # several threads fill a cache


def raw_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")


class FeatureCache:
    """An entry that is absent, damaged or cannot be written only costs time.

    Args:
        folder: Runs may share it, also at the same time.
        max_bytes: When it is full, the entries that this run has not used go, oldest first.
        identity: A digest of the backbone's weights and settings.
    """

    def __init__(self, folder: str | Path, max_bytes: int, identity: str) -> None:
        self.folder, self.max_bytes, self.identity = Path(folder), max_bytes, identity
        found = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):
                status = path.stat()
                if not path.name.startswith("."):
                    found.append((status.st_mtime, path, status.st_size))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        self.unused = {path: size for _, path, size in sorted(found, reverse=True)}
        self.total, self.full = sum(self.unused.values()), False
        self._make_room(0)

    def key(self, frame: Tensor, settings: object) -> str:
        digest = sha256(repr((self.identity, settings, frame.shape, frame.dtype)).encode())
        digest.update(raw_bytes(frame))
        return digest.hexdigest()[:40]

    def get(self, key: str) -> list[Tensor] | None:
        """One frame's feature maps, ``(C, h, w)`` each."""
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            with path.open("rb") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if not content or checksum != _checksum(key, content):
            return None
        if self.unused.pop(path, None):
            with suppress(OSError):
                os.utime(path)
        maps = load(content)
        return [maps[str(index)].permute(2, 0, 1) for index in range(len(maps))]

    def _make_room(self, size: int) -> bool:
        while self.total + size > self.max_bytes and self.unused:
            path, freed = self.unused.popitem()
            self.total -= freed
            with suppress(OSError):
                path.unlink()
        return self.total + size <= self.max_bytes

    def put(self, key: str, maps: Sequence[Tensor]) -> None:
        # Channels last, as the heads read them.
        content = save({str(i): x.permute(1, 2, 0).contiguous().cpu() for i, x in enumerate(maps)})
        size = len(content) + _CHECKSUM_BYTES
        with _WRITING:
            written = False
            if self._make_room(size):
                with suppress(OSError), atomic_path(self.folder / f"{key}{_SUFFIX}") as scratch:
                    scratch.write_bytes(_checksum(key, content) + content)
                    self.total, written = self.total + size, True
            self.full = not written
