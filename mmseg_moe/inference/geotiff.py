from pathlib import Path

import numpy as np
import tifffile

from ..data.masks import PREDICTED, VOID
from ..data.rasters import upright
from ..data.tiff import NO_DATA, ORIENTATION, place_on_map
from ..files import Output
from ..pictures.label_maps import Palette, colour_table


def write_geotiff(labels: np.ndarray, palette: Palette, image: Path, output: Output) -> None:
    """A mask in the image's own place on the map, which refers to its pixels as stored."""
    tags, turn = place_on_map(image) or ([], 1)
    labels = upright(labels, {6: 8, 8: 6}.get(turn, turn))
    tags = [*tags, (ORIENTATION, "H", 1, turn, True)]
    colours = {}
    if len(palette) <= VOID:
        tags.append((NO_DATA, "s", 0, str(VOID), True))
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
