"""What a model says of an image that is unlike its own, in look or in size."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import block_folder, blocks, cli, save

from mmseg_moe import load_model
from mmseg_moe.inference.familiarity import Familiarity, Look


def rows(path="out/results.csv"):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_the_limit_on_distance_comes_from_other_folds():
    angles = np.radians([0, 1, 30, 31])
    looks = [Look(np.array([np.cos(angle), np.sin(angle)]), 100, 1) for angle in angles]
    known = Familiarity.fit(looks, [0, 0, 1, 1], size=(9, 9))
    assert known.objection(Look(np.array([0.5, 0.866]), 100, 1)) == ""
    assert known.objection(Look(np.array([0.0, 1.0]), 100, 1)) == "another subject"


def test_spoilt_images_are_flagged_and_their_masks_stay(planned, capsys):
    image = blocks(99)[0]
    versions = {"": image, "too dark": image // 8}
    versions["out of focus"] = cv2.GaussianBlur(image, (0, 0), 4)
    for number, pixels in enumerate(versions.values()):
        save(f"photos/{number}.png", pixels)
    assert cli("publish", planned / "run", "--out", "published") == 0
    assert cli("predict published photos --out out") == 0
    assert [row["unfamiliar"] for row in rows()] == list(versions)
    assert "1 image(s) are unfamiliar (too dark)" in capsys.readouterr().out

    model = load_model("published")
    flagged = model.result(image // 8)
    model.familiarity = None
    assert (flagged.unfamiliar, model.result(image // 8).unfamiliar) == ("too dark", "not checked")
    np.testing.assert_array_equal(flagged.labels, model(image // 8))


@pytest.mark.parametrize(("scale", "side"), [("tiles", 224), ("photos", 56)])
def test_a_larger_image_keeps_its_scale_or_is_shrunk(scale, side, capsys):
    block_folder(train=3, val=1)
    assert cli(f"train data --backbone tiny --max-iters 2 --work-dir run --scale {scale}") == 0
    scene = save("scene.png", np.tile(blocks(0)[0], (4, 4, 1)))
    assert load_model("run").prepare(scene).pixels.shape[0] == side
    other = "photos" if scale == "tiles" else "tiles"
    assert load_model("run", scale=other).prepare(scene).pixels.shape[0] == 280 - side
    assert cli("predict run scene.png --out out") == 0
    assert f"--scale {other} would" in capsys.readouterr().out
