"""Where an image lies on the map, by rasterio."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_moe.datasets.problems import DataProblem, reporting_unreadable
from mmseg_moe.utils import InputError, read_text

from .images import orientation_of
from .raster import upright
from .tiff import has_place_tags

# No others, since some formats only name further files or addresses.
DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "BMP", "WEBP", "GIF"]
GEOJP2_BOX = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
EQUAL_AREA = "EPSG:6933"


def sidecars(path: str | Path) -> list[str]:
    """Return the files beside an image that may place it: world files, and GDAL's own."""
    stem, end = os.path.splitext(path)
    endings = [f"{end[:2]}{end[-1:]}w".lower(), f"{end}w".lower(), ".wld"]
    names = [stem + ending for ending in (*endings, *map(str.upper, endings))]
    return [name for name in (*names, f"{path}.aux.xml") if os.path.exists(name)]


def _may_be_placed(path: str | Path) -> bool:
    """Photos are told without rasterio, which is an extra and slow to import."""
    with reporting_unreadable(path), open(path, "rb") as stream:
        is_jp2 = stream.read(6)[4:] == b"jP"
        start = stream.read(2**20) if is_jp2 else b""
    return bool(sidecars(path) or GEOJP2_BOX in start or b"gml." in start or has_place_tags(path))


def signed_area(ring: Any) -> float:
    """It is positive if the N×2 points run anticlockwise."""
    x, y = (np.array(ring) - ring[0]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


@dataclass(frozen=True)
class Place:
    """Where an upright image lies.

    Attributes:
        transform: An ``Affine``, from a column and a row to the map.
        crs: ``None`` where the file does not name one.
        control_points: The file's own, if it has no transform.
    """

    transform: Any
    crs: Any
    control_points: list

    def corners(self, height: float, width: float, crs: Any = None) -> np.ndarray:
        """4×2, around that many pixels from the first, and in ``crs`` if both are known."""
        from rasterio._err import CPLE_BaseError
        from rasterio.warp import transform

        corners = self.transform * np.array([[0, width, width, 0], [0, 0, height, height]])
        if not (self.crs and crs) or self.crs == crs:
            return np.array(corners).T
        try:
            return np.array(transform(self.crs, crs, *corners)).T
        except CPLE_BaseError:  # such as metres that are said to be degrees
            return np.full((4, 2), np.nan)

    @property
    def pixel_size(self) -> float | None:
        """In metres on the ground."""
        is_on_earth = self.crs and (self.crs.is_projected or self.crs.is_geographic)
        area = abs(signed_area(self.corners(1, 1, EQUAL_AREA))) if is_on_earth else 0
        return area**0.5 if 0 < area < np.inf else None


def place_of(path: str | Path) -> Place | None:
    if not _may_be_placed(path):
        return None
    try:
        import rasterio
    except ImportError as error:
        raise InputError(
            f"{path} lies on a map, which needs the [maps] extra. Run: pip install rasterio"
        ) from error
    errors = (OSError, ValueError, rasterio.errors.RasterioError)
    with reporting_unreadable(path, errors), rasterio.Env(), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.io.DatasetReader(Path(path).absolute(), driver=DRIVERS) as file:
            points, crs = file.gcps
            stored = rasterio.transform.from_gcps(points) if points else file.transform
            crs = crs or file.crs
            height, width = file.shape
        if not crs and Path(path).with_suffix(".prj").exists():
            crs = rasterio.CRS.from_wkt(read_text(Path(path).with_suffix(".prj")))
    if stored.is_identity:
        return None
    turn = orientation_of(path)
    corners = np.stack(stored * np.meshgrid([0, width], [0, height]), 2)
    (origin, right), (below, _) = upright(corners, turn)
    height, width = (width, height) if turn >= 5 else (height, width)
    matrix = np.stack([(right - origin) / width, (below - origin) / height, origin], 1)
    if turn == 1:
        return Place(stored, crs, points)
    return Place(rasterio.Affine(*matrix.flat), crs, [])


def require_same_place(image: str, mask: str, size: tuple[int, ...]) -> None:
    labelled = place_of(mask)
    pictured = labelled and place_of(image)
    if labelled and pictured:
        height, width = size
        corners = pictured.corners(height, width), labelled.corners(height, width, pictured.crs)
        pixels = [np.array(~pictured.transform * points.T) for points in corners]
        if not np.abs(pixels[0] - pixels[1]).max() < 1:
            cause = "its place on the map is not its image's, or it is stored another way up"
            raise DataProblem(
                mask, cause, "Align it to the image's grid, as `rio warp --like` does"
            )
