"""The small three-sensor NYUv2 set, from the official labelled download."""

from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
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


def convert_nyuv2(labeled: Path, splits: Path, mapping: Path, out: Path) -> None:
    if not find_spec("h5py"):
        raise InputError("Reading the download needs one more package: pip install h5py")
    import h5py

    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Name a new folder with --out.")
    train, test = (np.sort(numbers) - 1 for numbers in _vectors(splits, "trainNdxs", "testNdxs"))
    lists = {"train": train, "val": test[np.arange(len(test)) // _RUN % 2 == 0]}
    table = _FROM_40[np.r_[0, _vectors(mapping, "mapClass")[0]]]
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
            depth = cv2.resize(depths[index].T, SIZE, interpolation=cv2.INTER_AREA)
            label = table[labels[index].T]
            pictures = {
                "rgb/{}.jpg": cv2.resize(images[index].T, SIZE, interpolation=cv2.INTER_AREA),
                "depth/{}.png": cv2.convertScaleAbs(depth, alpha=255 / _FARTHEST),
                "normals/{}.jpg": _normals(depth),
                "labels/{}.png": cv2.resize(label, SIZE, interpolation=cv2.INTER_NEAREST_EXACT),
            }
            for pattern, picture in pictures.items():
                save_picture(Image.fromarray(picture), out / pattern.format(f"{index:04d}"))
    for name, indices in lists.items():
        (out / f"{name}.txt").write_text("".join(f"{index:04d}\n" for index in indices))
    print(f"Wrote {len(train)} training and {len(lists['val'])} validation frames to {out}")
