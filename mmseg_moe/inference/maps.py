"""Results on the map: a mask as a GeoTIFF, and its regions as GeoJSON."""

import json
from collections.abc import Sequence

import numpy as np

from mmseg_moe.datasets.io.masks import IGNORE_INDEX, PREDICTED
from mmseg_moe.datasets.io.places import EQUAL_AREA, Place, signed_area
from mmseg_moe.datasets.mask_decoder import is_background
from mmseg_moe.utils import Output
from mmseg_moe.visualization.label_maps import Palette, colour_table


def write_geotiff(labels: np.ndarray, palette: Palette, place: Place, output: Output) -> None:
    from rasterio import MemoryFile

    height, width = labels.shape
    profile = dict(driver="GTiff", height=height, width=width, count=1, dtype=labels.dtype)
    # With few strips, the stamp stays near the start of the file, where it is looked for.
    profile.update(crs=place.crs, compress="deflate", blockysize=1 + height // 64)
    if place.control_points:
        profile["gcps"] = place.control_points
    else:
        profile["transform"] = place.transform
    with MemoryFile() as memory:
        with memory.open(**profile) as file:
            file.update_tags(TIFFTAG_SOFTWARE=f"{PREDICTED.decode()} {output.stamp}")
            if len(palette) <= IGNORE_INDEX:
                file.nodata = IGNORE_INDEX
                file.write_colormap(1, dict(enumerate(map(tuple, colour_table(palette)))))
            file.write(labels, 1)
        output.write(memory.read())


def write_geojson(labels: np.ndarray, classes: Sequence[str], place: Place, output: Output) -> None:
    """By RFC 7946: longitude and latitude, with outlines anticlockwise and holes clockwise."""
    from rasterio.features import shapes
    from rasterio.warp import transform_geom

    is_object = np.isin(labels, [k for k, name in enumerate(classes) if not is_background(name)])
    features = []
    for outline, label in shapes(labels, is_object, transform=place.transform):
        geometry = transform_geom(place.crs, "EPSG:4326", outline, precision=9)
        is_cut = geometry["type"] == "MultiPolygon"  # at the antimeridian
        area = 0.0
        for rings in geometry["coordinates"] if is_cut else [geometry["coordinates"]]:
            for number, ring in enumerate(rings):
                rings[number] = ring[:: 1 if (signed_area(ring) > 0) == (number == 0) else -1]
            flat = transform_geom("EPSG:4326", EQUAL_AREA, dict(type="Polygon", coordinates=rings))
            area += sum(map(signed_area, flat["coordinates"]))
        properties = {"class": classes[int(label)], "area_m2": float(f"{area:.6g}")}
        features.append(dict(type="Feature", geometry=geometry, properties=properties))
    collection = dict(type="FeatureCollection", written_by=output.stamp, model_labelled=True)
    output.write(json.dumps({**collection, "features": features}))
