"""Finding copies of a frame: mirrored, turned, resized, brightened or compressed."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import product

import cv2
import numpy as np
from scipy.spatial import KDTree

_SIDE, _COSINES, _COARSE = 32, 16, 5
# Correlations from which two pictures are one, and their labels too. A fixed camera's pictures are
# all alike, and only their labels tell them apart.
_SAME_PICTURE, _SAME_LABELS = 0.93, 0.85
_NEIGHBOURS, _CHUNK, _CLIPPED = 9, 4096, (3, 97)
_ORDER = np.arange(_COSINES, dtype=np.float32)
# Natural pictures are mostly smooth shading, so without these weights any two would look alike.
_WEIGHTS = np.hypot(*np.meshgrid(_ORDER, _ORDER))
# A mirror changes the sign of every other cosine.
_MIRRORS = np.stack([np.outer(a**_ORDER, b**_ORDER) for a, b in product((1, -1), repeat=2)])


def sketch(pixels: np.ndarray) -> np.ndarray:
    """``(16, 16)`` of length 1: the coarse cosines of ``(H, W, C)``. A blank picture gives 0."""
    step = max(1, min(pixels.shape[:2]) // (4 * _SIDE))
    grey = sum(band.astype(np.float32) for band in pixels[::step, ::step].transpose(2, 0, 1))
    grey = np.nan_to_num(grey).clip(-1e9, 1e9)
    # Marks for holes lie far from the readings, and would be all that counts.
    low, high = np.percentile(grey, _CLIPPED, method="nearest")
    grey = grey.clip(low, high) if low < high else grey
    small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    cosines = cv2.dct(small - small.mean())[:_COSINES, :_COSINES] * _WEIGHTS
    length = np.linalg.norm(cosines)
    return cosines / length if length > 1e-5 * np.abs(small).max() else 0 * cosines


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``(N, 8)``: those of pairs of sketches, for each way to mirror and turn the second."""
    products = np.stack([first * second, first * second.swapaxes(1, 2)], axis=1)
    return (products.reshape(len(first), 2, -1) @ _MIRRORS.reshape(4, -1).T).reshape(-1, 8)


def _keys(sketches: np.ndarray) -> np.ndarray:
    """A few numbers that no mirror or turn changes, by which to look up a sketch's likes."""
    sizes = np.abs(sketches[:, :_COARSE, :_COARSE])
    return (sizes + sizes.swapaxes(1, 2))[(slice(None), *np.triu_indices(_COARSE))]


class Copies:
    """Compares frames by their ``sketches``.

    Args:
        labels: Gives the sketch of a frame's labels. It is asked only about pictures that match.
    """

    def __init__(
        self, sketches: Mapping[str, np.ndarray], labels: Callable[[str], np.ndarray]
    ) -> None:
        self.sketches = {name: own for name, own in sketches.items() if own.any()}
        self.labels = cache(labels)

    def _same_labels(self, first: str, second: str, ways: np.ndarray) -> bool:
        ours, theirs = self.labels(first), self.labels(second)
        if not (ours.any() or theirs.any()):
            return True
        return bool(_correlations(ours[None], theirs[None])[0, ways].max() > _SAME_LABELS)

    def pairs(self, frames: Iterable[str], among: Iterable[str]) -> list[tuple[str, str]]:
        """Each of ``frames`` beside its nearest copies ``among`` others."""
        ours, theirs = ([n for n in own if n in self.sketches] for own in (frames, among))
        if not (ours and theirs):
            return []
        known, found = np.stack([self.sketches[name] for name in theirs]), []
        # One of each set of equal sketches will do, and a tree of many equal points is slow.
        keys, first_with = np.unique(_keys(known), axis=0, return_index=True)
        tree, ranks = KDTree(keys), [*range(1, min(_NEIGHBOURS, len(keys)) + 1)]
        for start in range(0, len(ours), _CHUNK):
            names = ours[start : start + _CHUNK]
            asked = np.stack([self.sketches[name] for name in names])
            for nearest in first_with[tree.query(_keys(asked), ranks, eps=0.5)[1].T]:
                ways = _correlations(asked, known[nearest]) > _SAME_PICTURE
                for row in np.flatnonzero(ways.any(1)):
                    pair = names[row], theirs[nearest[row]]
                    if pair[0] != pair[1] and self._same_labels(*pair, ways[row]):
                        found.append(pair)
        return found
