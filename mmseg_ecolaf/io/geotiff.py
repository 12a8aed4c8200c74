"""Writing a label picture as a TIFF, at the place on Earth of another file."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from tifffile import TiffFile, imwrite

from .decode import GDAL_NODATA, TIFFS

# Pixel scale, tie points, transformation, the three that hold the keys of the coordinate system,
# and a satellite's rational polynomials.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


def coordinates_of(paths: Iterable[str], shape: Sequence[int]) -> list[Any]:
    """The GeoTIFF tags of the first file of that height and width that has any."""
    for path in (path for path in paths if path.lower().endswith(TIFFS)):
        with TiffFile(path) as file:
            page = file.pages.first
            tags = [tag for tag in page.tags if tag.code in _GEO_TAGS]
            if tags and (page.imagelength, page.imagewidth) == tuple(shape[:2]):
                return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]
    return []


def tiff_bytes(pixels: np.ndarray, tags: Sequence[Any] = (), nodata: int | None = None) -> bytes:
    file, hole = BytesIO(), [] if nodata is None else [(GDAL_NODATA, "s", 0, str(nodata), True)]
    model = "rgb" if pixels.ndim == 3 else "minisblack"
    imwrite(
        file, pixels, photometric=model, compression="zlib", extratags=[*tags, *hole], metadata=None
    )
    return file.getvalue()
