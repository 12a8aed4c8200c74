"""Where on Earth a TIFF lies: comparing that between files, and passing it on to a label file."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffFile, imwrite

from ..errors import InputError
from .decode import GDAL_NODATA, GEO_KEYS, TIFFS

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
# Those, the three that hold the keys of the coordinate system, and a satellite's polynomials.
_GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, GEO_KEYS, 34736, 34737, 50844)
# The keys that name a projected and a geographic system, and their value for one with no number.
_SYSTEM_KEYS, _USER_DEFINED = (3072, 2048), 32767
# In pixels. Programs differ by half a pixel in where they put a raster's corner.
_LEEWAY = 0.75


class _Place(NamedTuple):
    path: str
    # The EPSG number of the coordinate system.
    system: int | None
    # (3, 2): x and y of the top left, the top right and the bottom left corner.
    corners: np.ndarray
    pixel: float

    def __str__(self) -> str:
        (left, top), right, bottom = self.corners[0], self.corners[1, 0], self.corners[2, 1]
        system = f" in EPSG:{self.system}" if self.system else ""
        return (
            f"{self.path} covers x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}{system}"
        )


def _tiffs(inputs: Iterable[Any]) -> list[str]:
    paths = (str(own) for own in inputs if isinstance(own, str) or hasattr(own, "__fspath__"))
    return [path for path in dict.fromkeys(paths) if path.lower().endswith(TIFFS)]


def _place_of(path: str) -> _Place | None:
    with TiffFile(path) as file:
        page = file.pages.first
        scale, ties, matrix, keys = (page.tags.valueof(code, ()) for code in _GEO_TAGS[:4])
    if len(matrix) == 16:
        affine = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
    elif len(scale) >= 2 and len(ties) == 6:
        x, y = ties[3] - ties[0] * scale[0], ties[4] + ties[1] * scale[1]
        affine = np.array([[scale[0], 0, x], [0, -scale[1], y]])
    else:
        return None
    values = dict(zip(keys[4::4], keys[7::4], strict=False))
    system = next((values[key] for key in _SYSTEM_KEYS if key in values), None)
    corners = np.array([[0, 0, 1], [page.imagewidth, 0, 1], [0, page.imagelength, 1]]) @ affine.T
    pixel = float(np.abs(affine[:, :2]).max())
    return _Place(path, None if system == _USER_DEFINED else system, corners, pixel)


def check_same_place(inputs: Iterable[Any]) -> None:
    """Refuse the files of one sample if they say that they lie apart. They must be readable."""
    paths = _tiffs(inputs)
    places = [*filter(None, map(_place_of, paths))] if len(paths) > 1 else []
    for place in places[1:]:
        gap = np.abs(place.corners - places[0].corners).max() / max(place.pixel, places[0].pixel)
        if gap > _LEEWAY or len({place.system, places[0].system} - {None}) > 1:
            raise InputError(
                f"{place}, but {places[0]}. A sample's files must show one place: check their "
                "names, or warp them to one grid with `gdalwarp`."
            )


def coordinates_of(paths: Iterable[str], shape: Sequence[int]) -> list[Any]:
    """The GeoTIFF tags of the first file of that height and width that has any."""
    for path in _tiffs(paths):
        with TiffFile(path) as file:
            page = file.pages.first
            tags = [tag for tag in page.tags if tag.code in _GEO_TAGS]
            if tags and (page.imagelength, page.imagewidth) == tuple(shape[:2]):
                return [
                    (tag.code, tag.dtype, tag.count, _as_stored(file, tag), True) for tag in tags
                ]
    return []


def _as_stored(file: TiffFile, tag: Any) -> Any:
    """Text keeps its bytes: it may be in any encoding, and the keys count their way into it."""
    if not isinstance(tag.value, str):
        return tag.value
    file.filehandle.seek(tag.valueoffset)
    return file.filehandle.read(tag.count)


def tiff_bytes(pixels: np.ndarray, tags: Sequence[Any] = (), nodata: int | None = None) -> bytes:
    file, hole = BytesIO(), [] if nodata is None else [(GDAL_NODATA, "s", 0, str(nodata), True)]
    model = "rgb" if pixels.ndim == 3 else "minisblack"
    imwrite(
        file, pixels, photometric=model, compression="zlib", extratags=[*tags, *hole], metadata=None
    )
    return file.getvalue()
