"""One file to one array ``(H, W, C)``, with its values, type and channel order as stored."""

import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from ..errors import InputError

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm", ".pbm", ".pnm")
TIFFS = (".tif", ".tiff")
EXTENSIONS = (*PICTURES, *TIFFS, ".npy")
# Pictures that are indexed only so that they are refused by name, and not passed over.
UNREAD = (
    ".gif", ".avif", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".tga", ".exr", ".hdr", ".pfm",
    ".dng", ".cr2", ".nef", ".arw", ".dcm", ".nii", ".npz",
)  # fmt: skip
MAX_PIXELS = 150_000_000
MAX_VALUES = 2_000_000_000

GDAL_NODATA, GEO_KEYS = 42113, 34735
_LOSSY = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.JPEG_2000_LOSSY)
_COLOUR_MODELS = (
    PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE,
)  # fmt: skip


class Raster(NamedTuple):
    """A file's ``pixels``, and what it says of them."""

    pixels: np.ndarray
    # The value that marks holes.
    nodata: float | None = None
    # Whether a second or fourth channel may be alpha, and not a band or a page.
    alpha: bool = True
    lossy: bool = False
    # The colour of each index ``(n, 3)``, if the pixels are a palette's indices.
    palette: np.ndarray | None = None
    # ``(H, W)``: true where the file's own mask says that there is no data.
    masked: np.ndarray | None = None
    # The EXIF number of the way in which a viewer turns it.
    orientation: int = 1


def check_header(path: object, shape: tuple[int, ...]) -> None:
    if math.prod(shape[:2]) > MAX_PIXELS or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape))}, over the limit of {MAX_PIXELS:,} pixels "
            f"and {MAX_VALUES:,} values. Cut it into tiles."
        )


def upright(raster: Raster, origin: object, alone: bool) -> Raster:
    """As a viewer shows it, if it is ``alone``: with no other file that it must line up with."""
    if raster.orientation not in range(2, 9):
        return raster
    if not alone:
        raise InputError(
            f"{origin} carries an EXIF rotation, so the sample's other files may line up with its "
            "stored pixels or with the picture as displayed. Rotate the pixels (`mogrify "
            "-auto-orient`) or drop the tag (`mogrify -strip`), whichever aligns it."
        )
    transposed, flips = divmod(raster.orientation - 1, 4)

    def turned(array: np.ndarray) -> np.ndarray:
        array = array.swapaxes(0, 1) if transposed else array
        return np.flip(array, [(), (1,), (0, 1), (0,)][flips]).copy()

    masked = None if raster.masked is None else turned(raster.masked)
    return raster._replace(pixels=turned(raster.pixels), masked=masked, orientation=1)


def unread_format(path: object) -> InputError:
    return InputError(
        f"{path} is in a format that is not read. Save it as {', '.join(EXTENSIONS)}."
    )


def _several_pictures(path: Path) -> InputError:
    return InputError(f"{path} holds several pictures. Save each in a file of its own.")


def _is_lossy_webp(data: np.ndarray) -> bool:
    """Its pixels are in a chunk named 'VP8 ', where a lossless file has 'VP8L'."""
    start = 12
    while (name := data[start : start + 4].tobytes()) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[start + 4 : start + 8].tobytes(), "little")
        start += 8 + size + size % 2
    return name == b"VP8 "


def _picture(path: Path, indices: bool) -> Raster:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
        image = Image.open(path)
    with image:
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))  # `getexif` would decode a whole PNG
        check_header(path, (image.height, image.width))
        kind, size, turn = image.format, image.size, exif.get(ExifTags.Base.Orientation, 1)
        if getattr(image, "n_frames", 1) > 1:
            image.seek(1)
            if kind != "MPO" or image.size == size:  # cameras add a small preview to a JPEG
                raise _several_pictures(path)
        if indices and image.mode == "P":
            palette = np.reshape(image.getpalette() or [], (-1, 3))
            return Raster(np.asarray(image), palette=palette, orientation=turn)
    # Pillow would cut 16-bit colour to 8 bits.
    data = np.fromfile(path, np.uint8)
    array = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    if array is None:
        raise OSError("its pixels cannot be decoded")
    if array.ndim == 3:
        cv2.cvtColor(
            array, cv2.COLOR_BGR2RGB if array.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, array
        )
    lossy = kind in ("JPEG", "MPO") or (kind == "WEBP" and _is_lossy_webp(data))
    return Raster(array, lossy=lossy, orientation=turn)


def _masked(file: TiffFile, path: Path, array: np.ndarray) -> Any:
    """GDAL marks holes by a mask in the file, a mask beside it, or a GeoTIFF's alpha band."""
    page = file.pages.first
    masks = (own for own in file.pages if getattr(own, "is_mask", False))
    if inner := next((own for own in masks if own.shape[:2] == array.shape[:2]), None):
        return ~np.atleast_3d(inner.asarray()).any(2)
    if (beside := path.with_name(f"{path.name}.msk")).is_file():
        return ~_tiff(beside, True).pixels.reshape(*array.shape[:2], -1).any(2)
    transparent = page.extrasamples and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    return array[..., -1] == 0 if transparent and GEO_KEYS in page.tags else None


def _tiff(path: Path, indices: bool) -> Raster:
    with TiffFile(path) as file:
        # Overviews, thumbnails and masks are no pictures of their own.
        bands = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        series = (bands := bands or file.series[:1])[0]
        page = series.keyframe
        if any(other.shape != series.shape for other in bands):
            raise _several_pictures(path)
        order = sorted(range(series.ndim), key=lambda axis: "YX".find(series.axes[axis]) % 3)
        shape = tuple(series.shape[axis] for axis in order)
        check_header(path, (*shape, len(bands)))
        model, lossy = PHOTOMETRIC(page.photometric), page.compression in _LOSSY
        inverted = model == PHOTOMETRIC.MINISWHITE
        # The JPEG decoder turns YCbCr into RGB by itself.
        known = model in _COLOUR_MODELS or (model == PHOTOMETRIC.YCBCR and lossy)
        if not known or (inverted and series.dtype.kind not in "bu"):
            name = "CMYK" if model == PHOTOMETRIC.SEPARATED else model.name
            raise InputError(f"{path} has the colour model {name}. Save it as RGB or grey.")
        pages = len(bands) * len(series.pages)
        if pages > 1 and model == PHOTOMETRIC.RGB:
            raise _several_pictures(path)
        arrays = [band.asarray().transpose(order) for band in bands]
        array = arrays[0] if len(arrays) == 1 else np.dstack(arrays)
        tag = page.tags.valueof(GDAL_NODATA)
        nodata = None if tag is None else float(str(tag).replace(",", "."))
        if inverted:
            white = 2**page.bitspersample - 1
            array = ~array if array.dtype == bool else white - array
            nodata = None if nodata is None else white - nodata
        masked, turn = _masked(file, path, array), int(page.tags.valueof("Orientation", 1))
        if page.colormap is not None and model == PHOTOMETRIC.PALETTE:
            palette = (page.colormap.T >> 8).astype(np.uint8)
            if indices:
                return Raster(array, nodata, False, lossy, palette, masked, turn)
            masked = masked if nodata is None else array == nodata
            return Raster(palette[array], masked=masked, orientation=turn)
        alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
        if not alpha and pages == 1 and array.ndim == 3 and array.shape[2] in (2, 4):
            alpha = array.dtype.kind == "u" and array[..., -1].min() == np.iinfo(array.dtype).max
        return Raster(array, nodata, alpha, lossy, None, masked, turn)


def _npy(path: Path, indices: bool) -> Raster:
    # Mapped, so that a crop reads only its window. A file of pickled objects is refused.
    array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    check_header(path, array.shape)
    return Raster(array)


def with_channel_axis(array: np.ndarray, origin: object) -> np.ndarray:
    """Check that ``array`` is an image, and return it as ``(H, W, C)``."""
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{origin} holds {array.dtype} values of shape {array.shape}. "
            "Save numbers as (H, W) or (H, W, C)."
        )
    return np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)


def decode(filename: str | Path, *, indices: bool = False, alone: bool = False) -> Raster:
    """Read a picture, TIFF or ``.npy``.

    With ``indices``, a palette image gives its indices. ``alone`` is that of :func:`upright`.
    """
    path = Path(filename)
    extension = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if extension not in EXTENSIONS:
        raise unread_format(path)
    reader = _picture if extension in PICTURES else _tiff if extension in TIFFS else _npy
    try:
        raster = reader(path, indices)
    except (InputError, MemoryError, PermissionError):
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
    return upright(raster._replace(pixels=with_channel_axis(raster.pixels, path)), path, alone)
