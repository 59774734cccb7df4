"""Images that lie on a map."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from support import blocks, cli, save

from mmseg_moe import load_model
from mmseg_moe.datasets.io.places import Place
from mmseg_moe.inference.maps import write_geojson
from mmseg_moe.utils import Output

UTM = rasterio.CRS.from_epsg(32630)
TWO_METRES = Affine(2, 0, 5e5, 0, -2, 4e6)


def write_map(path, pixels, transform=TWO_METRES, driver="GTiff"):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", driver, dtype="uint8", crs=UTM, transform=transform, **shape
    ) as file:
        file.write(bands)
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.jp2", "a.png"])
def test_a_mask_keeps_the_place_of_its_image(name, planned):
    image = blocks(0)[0]
    if name == "a.png":
        save(name, image)
        Path("a.pgw").write_text("2\n0\n0\n-2\n500001\n3999999\n")  # the first pixel's centre
        Path("a.prj").write_text(UTM.to_wkt())
    else:
        with rasterio.Env() as gdal:
            if name == "a.jp2" and "JP2OpenJPEG" not in gdal.drivers():
                pytest.skip("this GDAL has no JPEG 2000")
        write_map(name, image, driver="GTiff" if name == "a.tif" else "JP2OpenJPEG")
    for _ in range(2):  # its own result may be replaced
        assert cli("predict", planned / "run", name, "--out", "out", "--polygons", "geojson") == 0
    with rasterio.open("out/masks/a.tif") as mask:
        assert (mask.crs, mask.transform) == (UTM, TWO_METRES)
        objects = np.count_nonzero(mask.read(1))
    features = json.loads(Path("out/geojson/a.geojson").read_text())["features"]
    assert sum(f["properties"]["area_m2"] for f in features) == pytest.approx(4 * objects, rel=2e-3)


def test_geojson_is_in_degrees_with_outlines_anticlockwise_and_holes_clockwise():
    labels = np.ones((10, 10), np.uint8)
    labels[4:6, 4:6] = 0
    write_geojson(labels, ["background", "lake"], Place(TWO_METRES, UTM, []), Output("a.geojson"))
    (lake,) = json.loads(Path("a.geojson").read_text())["features"]
    assert lake["properties"] == {"class": "lake", "area_m2": pytest.approx(384, rel=2e-3)}
    for ring, sign in zip(lake["geometry"]["coordinates"], (1, -1), strict=True):
        assert ring[0] == ring[-1] == pytest.approx([-3, 36.1447], abs=1e-3)
        x, y = (np.array(ring) - ring[0]).T
        assert np.sign(np.sum(x[:-1] * y[1:] - x[1:] * y[:-1])) == sign


def test_labels_must_lie_on_their_image_and_a_pixel_size_settles_the_scale(capsys):
    for seed in range(4):
        for kind, pixels in zip(("images", "masks"), blocks(seed), strict=True):
            write_map(f"data/{kind}/{seed}.tif", pixels)
    assert cli("train data --backbone tiny --max-iters 2 --work-dir run") == 0
    fine = write_map("fine.tif", blocks(0, 224)[0], TWO_METRES * Affine.scale(0.5))
    assert load_model("run").prepare(fine).pixels.shape[:2] == (112, 112)

    write_map("fine/images/a.tif", blocks(77, 224)[0], TWO_METRES * Affine.scale(0.5))
    write_map("fine/masks/a.tif", blocks(77, 224)[1], TWO_METRES * Affine.scale(0.5))
    assert cli("test fine run --out tested") == 0
    predicted = load_model("run", exact=True)("fine/images/a.tif")
    np.testing.assert_array_equal(Image.open("tested/a.png"), predicted)

    write_map("data/masks/0.tif", blocks(0)[1], TWO_METRES * Affine.translation(9, 0))
    assert cli("check data") == 1
    assert "0.tif: its place on the map is not its image's" in capsys.readouterr().out


def test_a_place_that_is_not_on_earth_has_no_pixel_size():
    assert Place(TWO_METRES, UTM, []).pixel_size == pytest.approx(2, rel=1e-3)
    assert Place(TWO_METRES, rasterio.CRS.from_epsg(4326), []).pixel_size is None
