"""One file to one array ``(H, W, C)``, with its values, type and channel order as stored."""

import math
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC, TiffFile

from ..errors import InputError

PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
TIFFS = (".tif", ".tiff")
EXTENSIONS = (*PICTURES, *TIFFS, ".npy")
MAX_PIXELS = 150_000_000
MAX_VALUES = 2_000_000_000


def _check_header(path: Path, shape: tuple[int, ...], orientation: int | None = None) -> None:
    if math.prod(shape[:2]) > MAX_PIXELS or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape))}, over the limit of {MAX_PIXELS:,} pixels "
            f"and {MAX_VALUES:,} values. Cut it into tiles."
        )
    if orientation not in (None, 0, 1):
        raise InputError(
            f"{path} carries an EXIF rotation, so the other sensors may line up with its stored "
            "pixels or with the picture as displayed. Rotate the pixels (`mogrify -auto-orient`) "
            "or drop the tag (`mogrify -strip`), whichever aligns it."
        )


def _picture(path: Path, indices: bool) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
        image = Image.open(path)
    with image:
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))  # `getexif` would decode a whole PNG
        _check_header(path, (image.height, image.width), exif.get(ExifTags.Base.Orientation))
        if indices and image.mode == "P":
            return np.asarray(image)
    # Pillow would cut 16-bit colour to 8 bits.
    array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise OSError("its pixels cannot be decoded")
    if array.ndim == 3:
        cv2.cvtColor(
            array, cv2.COLOR_BGR2RGB if array.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, array
        )
    return array


def _tiff(path: Path, indices: bool) -> np.ndarray:
    with TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        order = sorted(range(series.ndim), key=lambda axis: "YX".find(series.axes[axis]) % 3)
        shape = tuple(series.shape[axis] for axis in order)
        _check_header(path, shape, page.tags.valueof("Orientation"))
        if len(file.series) > 1 and all(other.shape == series.shape for other in file.series):
            _check_header(path, (*shape, len(file.series)))
            return np.dstack([band.asarray().transpose(order) for band in file.series])
        array = series.asarray().transpose(order)
        if page.colormap is not None and page.photometric == PHOTOMETRIC.PALETTE and not indices:
            return (page.colormap.T >> 8).astype(np.uint8)[array]
        return array


def _npy(path: Path, indices: bool) -> np.ndarray:
    # Mapped, so that a crop reads only its window. A file of pickled objects is refused.
    array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    _check_header(path, array.shape)
    return array


def with_channel_axis(array: np.ndarray, origin: object) -> np.ndarray:
    """Check that ``array`` is an image, and return it as ``(H, W, C)``."""
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{origin} holds {array.dtype} values of shape {array.shape}. "
            "Save numbers as (H, W) or (H, W, C)."
        )
    return np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)


def decode(filename: str | Path, *, indices: bool = False) -> np.ndarray:
    """Read a picture, TIFF or ``.npy``. With ``indices``, a palette image gives its indices."""
    path = Path(filename)
    extension = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if extension not in EXTENSIONS:
        raise InputError(f"{path} is of an unknown type. Save it as {', '.join(EXTENSIONS)}.")
    reader = _picture if extension in PICTURES else _tiff if extension in TIFFS else _npy
    try:
        array = reader(path, indices)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels. Cut it into tiles."
        ) from None
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(
            f"{path} is truncated, damaged or no plain {extension} file ({error}). "
            "Copy or save it again."
        ) from None
    return with_channel_axis(array, path)
