"""Every band, at its depth, upright."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from mmseg.apis import MMSegInferencer, inference_model, init_model
from PIL import Image, ImageOps
from support import blocks, cli, noise, read_photo, save

from mmseg_moe import load_model
from mmseg_moe.datasets.io.images import read_raster
from mmseg_moe.datasets.io.masks import read_raw_mask
from mmseg_moe.utils.errors import InputError


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("bands", [2, 3, 4, 13])
def test_a_tiff_is_read_whole(bands, dtype, planar):
    values = np.random.default_rng(bands).integers(1, 250, (20, 30, bands)).astype(dtype)
    layout = dict(planarconfig="separate" if planar else "contig", photometric="minisblack")
    tifffile.imwrite(
        "x.tif", values.transpose(2, 0, 1) if planar else values, compression="lzw", **layout
    )
    pixels = read_raster("x.tif").pixels
    assert pixels.dtype == dtype and (pixels == values).all()


@pytest.mark.parametrize("shape", [(20, 30, 6), (6, 20, 30)])
def test_an_array_saved_with_no_word_on_its_axes(shape):
    values = np.arange(3600, dtype=np.uint16).reshape(shape)
    tifffile.imwrite("x.tif", values)
    assert (read_raster("x.tif").pixels == np.moveaxis(values, shape.index(6), 2)).all()


def test_sixteen_bit_colour_png():
    values = noise().astype(np.uint16) * 16
    cv2.imwrite("x.png", values[..., ::-1])
    assert (read_raster("x.png").pixels == values).all()


@pytest.mark.parametrize("suffix", ["tif", "gif"])
def test_further_pages_are_named(suffix):
    save(f"x.{suffix}", noise(), save_all=True, append_images=[Image.fromarray(noise(seed=1))])
    with pytest.raises(InputError, match=f"x.{suffix}: it has 2 (pages|frames)"):
        read_raster(f"x.{suffix}")


@pytest.mark.parametrize("turn", range(1, 9))
def test_orientation_equals_pillows(turn):
    tags = Image.Exif()
    tags[274] = turn
    wanted = np.asarray(ImageOps.exif_transpose(Image.open(save("x.png", noise(), exif=tags))))
    tifffile.imwrite("x.tif", noise()[..., 0], extratags=[(274, "H", 1, turn)])
    assert (read_photo("x.png") == wanted).all() and (
        read_photo("x.tif")[..., 1] == wanted[..., 0]
    ).all()
    assert (read_raw_mask("x.tif").codes == wanted[..., 0]).all()


def test_masks_keep_their_stored_values():
    labels = blocks(0)[1]
    tifffile.imwrite("bits.tif", labels > 0)
    Path("small.pgm").write_bytes(b"P5 56 56 2\n" + labels.tobytes())
    tifffile.imwrite("float.tif", np.where(labels == 2, np.nan, labels).astype(np.float32))
    assert (read_raw_mask("bits.tif").codes == (labels > 0)).all()
    assert (read_raw_mask("small.pgm").codes == labels).all()
    assert (read_raw_mask("float.tif").codes == np.where(labels == 2, -1, labels.astype(int))).all()


def test_a_picture_held_only_in_alpha_is_named():
    save("x.png", np.dstack([0 * noise(), noise()[..., 0]]))
    with pytest.raises(InputError, match="x.png: its picture is only in its alpha"):
        read_photo("x.png")
    assert (read_photo(save("y.png", np.dstack([noise(), noise()[..., 0]]))) == noise()).all()


def fourth_band(seed):
    labels = blocks(seed, classes=2)[1]
    return np.dstack(
        [blocks([seed, 9])[0], 60 + 120 * labels + noise(56, 56, seed)[..., 0] // 8]
    ), labels


def twelve_bits(seed):
    labels = blocks(seed, classes=2)[1]
    return 1000 + 300 * labels.astype(np.uint16) + noise(56, 56, seed)[..., 0], labels


@pytest.mark.parametrize(
    ("draw", "expects"), [(fourth_band, "4 bands, 8-bit"), (twelve_bits, "1 band, 16-bit")]
)
def test_a_model_learns_from_any_bands_and_refuses_others(draw, expects, vit):
    for seed in range(12):
        split, (image, labels) = "val" if seed < 2 else "train", draw(seed)
        tifffile.imwrite(save(f"data/images/{split}/{seed}.tif", labels), image)
        save(f"data/masks/{split}/{seed}.png", labels)
    assert cli("train data --max-iters 45 --work-dir run --backbone", vit) == 0
    model, (image, labels) = load_model("run"), draw(99)
    tifffile.imwrite("new.tif", image)
    found = model("new.tif")
    assert (found == labels).mean() > 0.9 and (model(image) == found).all()
    with pytest.raises(
        InputError, match=f"photo.png: it has 3 bands, 8-bit, and the model expects {expects}"
    ):
        model(save("photo.png", noise()))
    assert cli("publish run --out model") == 0
    files = "model/config.py", "model/model.safetensors"
    hosted = inference_model(init_model(*files, device="cpu"), "new.tif").pred_sem_seg.data[0]
    assert (hosted.numpy() == found).mean() > 0.999
    assert (MMSegInferencer(*files, device="cpu")("new.tif")["predictions"] == found).mean() > 0.999


def test_no_data_is_void_in_training_and_in_a_mask_on_the_map():
    place = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
    place += [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32630)), (42113, "s", 0, "-9999")]
    for seed in range(6):
        image, labels = blocks(seed)
        image = image[..., :2].astype(np.float32) / 100
        image[:9], image[20, 20, 1] = -9999, np.nan
        tifffile.imwrite(
            save(f"data/images/{seed}.tif", labels), image, planarconfig="contig", extratags=place
        )
        save(f"data/masks/{seed}.png", labels)
    assert cli("train data --max-iters 2 --work-dir run --backbone tiny") == 0
    assert np.abs(load_model("run").input.scaling.low).max() < 1
    assert cli("predict run data/images/0.tif --out out") == 0
    with (
        tifffile.TiffFile("out/masks/0.tif") as mask,
        tifffile.TiffFile("data/images/0.tif") as source,
    ):
        for key in ("ModelPixelScale", "ModelTiepoint", "ProjectedCSTypeGeoKey"):
            assert mask.geotiff_metadata[key] == source.geotiff_metadata[key]
        assert ((mask.asarray() == 255) == ~(image > -9).all(2)).all()
