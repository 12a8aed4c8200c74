"""Telling frames by a few bytes of their files, wherever a dataset is copied and however named."""

import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any

_PROBE_BYTES = 1024
# Probes that compress to less than this may be the same in many files, as blank ones are.
_TELLING_BYTES = 400

Sample = Mapping[str, Any]


def _sensor_files(sample: Sample) -> list[str]:
    inputs = sample.get("sensor_inputs") or {"": [sample.get("img_path")]}
    return list(dict.fromkeys(path for paths in inputs.values() for path in paths if path))


def _digests(sample: Sample) -> Iterator[list[str]]:
    """For each sensor's file: one with the sample's name, then one without if that tells."""
    for path in map(Path, _sensor_files(sample)):
        size, probes = path.stat().st_size, b""
        with path.open("rb") as file:
            for quarter in (1, 2, 3):
                file.seek(size * quarter // 4)
                probes += file.read(_PROBE_BYTES)
        names = [sample.get("sample_id"), *[""] * (len(zlib.compress(probes)) > _TELLING_BYTES)]
        yield [blake2b(f"{n}/{size}".encode() + probes, digest_size=8).hexdigest() for n in names]


def fingerprints(sample: Sample) -> list[str]:
    """What a checkpoint records of a frame that it has trained on."""
    return [own[-1] for own in _digests(sample)]


def is_among(sample: Sample, known: Collection[str]) -> bool:
    """Whether any of a sample's sensor files has one of the ``known`` fingerprints."""
    return bool(known) and any(digest in known for own in _digests(sample) for digest in own)


def split_digest(samples: Iterable[Sample]) -> str:
    """It changes with a split's frames, and with any byte of their labels."""
    digest = blake2b(digest_size=8)
    for sample in sorted(samples, key=lambda own: str(own.get("sample_id"))):
        labels = sample.get("seg_map_path")
        digest.update(
            Path(labels).read_bytes() if labels else os.fsencode(str(sample.get("gt_label")))
        )
        digest.update("".join(sorted(fingerprints(sample))).encode())
    return digest.hexdigest()
