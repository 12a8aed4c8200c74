"""The small NYUv2 set, or the full 40-class one, from the official labelled download."""

from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat
from tqdm import tqdm

from ..errors import InputError
from ..files import save_picture

SIZE = (192, 144)
_FOCAL, _FULL_WIDTH, _FARTHEST = 519, 640, 10
_RUN = 15
_FROM_40 = np.array([
    0, 12, 5, 6, 1, 4, 9, 10, 12, 13, 6, 8, 6, 13, 10, 6, 13, 6, 7, 7, 5,
    7, 3, 2, 6, 11, 7, 7, 7, 7, 7, 7, 6, 7, 7, 7, 7, 7, 7, 6, 7,
], np.uint8)  # fmt: skip


def _normals(depth: np.ndarray) -> np.ndarray:
    z = cv2.GaussianBlur(depth, (0, 0), 1.2)
    rows, columns = np.indices(z.shape) - (np.array(z.shape)[:, None, None] - 1) / 2
    focal = _FOCAL * z.shape[1] / _FULL_WIDTH
    points = np.dstack([columns * z / focal, rows * z / focal, z])
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-12)
    return ((normals + 1) * 127.5).round().astype(np.uint8)


def _vectors(path: Path, *names: str) -> list[np.ndarray]:
    try:
        stored = loadmat(str(path))
        return [stored[name].ravel().astype(int) for name in names]
    except Exception as error:  # SciPy has no one family of errors
        raise InputError(
            f"{path} is no MATLAB file with {' and '.join(names)} ({error!r}). Download it again."
        ) from None


def _small(image: np.ndarray, depth: np.ndarray, label: np.ndarray) -> dict[str, np.ndarray]:
    depth = cv2.resize(depth, SIZE, interpolation=cv2.INTER_AREA)
    return {
        "rgb/{}.jpg": cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA),
        "depth/{}.png": cv2.convertScaleAbs(depth, alpha=255 / _FARTHEST),
        "normals/{}.jpg": _normals(depth),
        "labels/{}.png": cv2.resize(_FROM_40[label], SIZE, interpolation=cv2.INTER_NEAREST_EXACT),
    }


def _full(image: np.ndarray, depth: np.ndarray, label: np.ndarray) -> dict[str, np.ndarray]:
    millimetres = (1000 * depth).round().astype(np.uint16)
    return {"rgb/{}.png": image, "depth/{}.png": millimetres, "labels/{}.png": label}


def convert_nyuv2(
    labeled: Path, splits: Path, mapping: Path, out: Path, full: bool = False
) -> None:
    if not find_spec("h5py"):
        raise InputError("Reading the download needs one more package: pip install h5py")
    import h5py

    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Name a new folder with --out.")
    train, test = (np.sort(numbers) - 1 for numbers in _vectors(splits, "trainNdxs", "testNdxs"))
    half = test[np.arange(len(test)) // _RUN % 2 == 0]
    lists = {"train": train, **({"test": test} if full else {"val": half})}
    table = np.r_[0, _vectors(mapping, "mapClass")[0]].astype(np.uint8)
    try:
        file = h5py.File(labeled)
        images, depths, labels = file["images"], file["depths"], file["labels"]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{labeled} is not nyu_depth_v2_labeled.mat ({error}). Download it again."
        ) from None
    with file:
        if max(train.max(), test.max()) >= len(images):
            raise InputError(f"{splits} lists frames that {labeled} lacks. Download both again.")
        for index in tqdm(np.concatenate(list(lists.values())), unit="frame", disable=None):
            pictures = (_full if full else _small)(
                images[index].T, depths[index].T, table[labels[index].T]
            )
            for pattern, picture in pictures.items():
                save_picture(picture, out / pattern.format(f"{index:04d}"))
    for name, indices in lists.items():
        (out / f"{name}.txt").write_text("".join(f"{index:04d}\n" for index in indices))
    print(f"Wrote {', '.join(f'{len(own)} {name}' for name, own in lists.items())} frames to {out}")
