"""Writing a mask that a GIS places where its image is."""

from pathlib import Path

import numpy as np
import tifffile

from mmseg_moe.datasets.io.masks import IGNORE_INDEX, PREDICTED
from mmseg_moe.datasets.io.raster import upright
from mmseg_moe.datasets.io.tiff import NO_DATA, ORIENTATION, geotiff_tags
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import Palette, colour_table

PIXEL_SCALE = 33550
TRANSFORMATION = 34264


def write_geotiff(labels: np.ndarray, palette: Palette, image: Path, output: Output) -> None:
    """A mask in the image's own place on the map, which refers to its pixels as stored."""
    tags, turn = geotiff_tags(image) or ([], 1)
    labels = upright(labels, {6: 8, 8: 6}.get(turn, turn))
    tags = [*tags, (ORIENTATION, "H", 1, turn, True)]
    colours = {}
    if len(palette) <= IGNORE_INDEX:
        tags.append((NO_DATA, "s", 0, str(IGNORE_INDEX), True))
        colours = {
            "photometric": "palette",
            "colormap": 257 * colour_table(palette).T.astype(np.uint16),
        }
    mark = f"{PREDICTED.decode()} {output.stamp}"
    with output.writing() as path:
        tifffile.imwrite(
            path,
            labels,
            compression="zlib",
            software=mark,
            metadata=None,
            extratags=tags,
            **colours,  # type: ignore[arg-type]
        )


def pixel_area(image: Path) -> float | None:
    """In the square of the map's own unit. Tie points alone do not give one."""
    tags = {code: value for code, _, _, value, _ in (geotiff_tags(image) or ([], 1))[0]}
    if len(tags.get(PIXEL_SCALE, ())) >= 2:
        return abs(tags[PIXEL_SCALE][0] * tags[PIXEL_SCALE][1])
    if len(tags.get(TRANSFORMATION, ())) == 16:
        return abs(float(np.linalg.det(np.reshape(tags[TRANSFORMATION], (4, 4))[:2, :2])))
    return None
