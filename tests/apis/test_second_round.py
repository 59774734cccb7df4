"""Numbers out of a model, what to label next, and training on that too."""

import csv
import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from mmseg.registry import DATASETS
from PIL import Image
from scipy import ndimage
from support import block_folder, blocks, cli, run, save, scanned

import mmseg_moe
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.autoconfig.more_data import join_classes
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan
from mmseg_moe.inference.polygons import write_labelme
from mmseg_moe.inference.predict_files import ResultsTable
from mmseg_moe.inference.predictor import Prediction
from mmseg_moe.utils.outputs import Output


def read_csv(path="out/results.csv"):
    return {
        row["image"]: row for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())
    }


def test_results_equal_the_masks_and_grow_across_calls(planned):
    model = mmseg_moe.load_model(planned / "run")
    save("=a.png", blocks(1)[0])
    scale = [(33550, "d", 3, (0.5, 4.0, 0.0), True)]
    tifffile.imwrite("map.tif", blocks(2)[0], extratags=scale)
    for inputs in (["=a.png"], ["map.tif", "=a.png", "--polygons", "coco"], ["map.tif"]):
        assert cli("predict", planned / "run", *inputs, "--out", "out") == 0
    rows = read_csv()
    assert len(Path("out/results.csv").read_text("utf-8").splitlines()) == 3
    red = np.asarray(Image.open("out/masks/=a.png")) == 1
    row = rows["'=a.png"]
    assert (int(row["red_pixels"]), int(row["red_regions"])) == (red.sum(), ndimage.label(red)[1])
    confidence = model.probabilities("=a.png").max(0).mean()
    assert float(row["confidence"]) == pytest.approx(confidence, abs=0.03) and not row["red_area"]
    assert float(rows["map.tif"]["red_area"]) == 2 * int(rows["map.tif"]["red_pixels"])
    shapes = json.loads(Path("out/polygons.json").read_text())["annotations"]
    assert all(1 / 3 <= shape["score"] <= 1 for shape in shapes)


def test_a_table_with_other_columns_is_left_alone():
    Path("results.csv").write_text("image,my notes\n")
    table = ResultsTable(Path(), ["a", "b"], "model")
    table.add("clip.mp4", Prediction(np.eye(4, dtype=np.uint8), np.ones((1, 1))), frame=3)
    table.save()
    assert Path("results.csv").read_text() == "image,my notes\n"
    assert read_csv("results.1.csv")["clip.mp4/000003"]["b_regions"] == "4"


@pytest.mark.parametrize("seed", range(4))
def test_simplified_outlines_are_few_and_keep_98_percent(seed):
    rng = np.random.default_rng(seed)
    scores = cv2.resize(rng.random((5, 6, 4)), (480, 360), interpolation=cv2.INTER_CUBIC)
    labels = scores.argmax(2).astype(np.uint8)
    labels[rng.integers(360, size=60), rng.integers(480, size=60)] = 1
    classes = [("background", "sky")[seed % 2], "a", "b", "c"]
    image = save("data/0.png", np.zeros((360, 480, 3), np.uint8))
    write_labelme(labels, classes, image, Output("data/0.json", "a photo"), to_correct=True)
    shapes = json.loads(Path("data/0.json").read_text())["shapes"]
    assert len(shapes) < 25 and np.mean([len(shape["points"]) for shape in shapes]) < 36
    mask = FolderScan("data", DataOptions()).samples[0].sample.label.read((360, 480), "auto")
    names = np.array(mask.names)[np.searchsorted(mask.used, mask.codes)]
    assert (names == np.array(classes)[labels]).mean() >= 0.98


def test_two_rounds(planned):
    shutil.copytree(planned / "data/images", "photos")
    for number in range(6):
        save(f"photos/new{number}.png", blocks([9, number])[0])
    for _ in range(2):
        assert cli("suggest", planned / "run", "photos", "--count", 2, "--out", "next") == 0
    picked = sorted(Path("next").glob("*.png"))
    assert len(picked) == 4 and all(path.name.startswith("new") for path in picked)
    corrected = json.loads(picked[0].with_suffix(".json").read_text())
    corrected["shapes"][-1]["label"] = "blue"
    picked[0].with_suffix(".json").write_text(json.dumps(corrected))

    options = dict(backbone="tiny", max_iters=2)
    mmseg_moe.train(planned / "data", work_dir="first", **options)
    assert (
        cli("train --backbone tiny --max-iters 2 --work-dir second", planned / "data", "next") == 0
    )
    second = mmseg_moe.load_model("second")
    assert second.classes == ["background", "red", "green", "blue"]
    assert len(second.provenance.trained_on) == 10 + 1  # the other three were never saved
    assert cli("compare first second") == 0
    assert cli("train --resume --max-iters 3 --work-dir second", planned / "data") == 0


def test_a_further_folders_masks_keep_their_own_meaning():
    more = block_folder("more", ("background", "green", "red"), all=2)
    for number in range(2):
        save(f"more/images/all{number}.png", blocks([5, number])[0])
    mmseg_moe.train(block_folder(), more, backbone="tiny", max_iters=1, work_dir="run")
    settings = load_config("run/config.py").train_dataloader.dataset.datasets[1]
    dataset = DATASETS.build({**settings, "pipeline": settings.pipeline[:2]})
    np.testing.assert_array_equal(dataset[0]["gt_seg_map"], np.array([0, 2, 1])[blocks([0, 0])[1]])


def test_an_onnx_file_is_scored_and_its_script_needs_no_torch(planned):
    pytest.importorskip("onnxruntime")
    assert cli("export", planned / "run", "--out", "it's.onnx", "--size", 56, 56) == 0
    scores = [
        mmseg_moe.test(planned / "data", model)["mIoU"] for model in ("it's.onnx", planned / "run")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
    mmseg_moe.test(planned / "data", "it's.onnx", work_dir="scored")
    assert json.loads(Path("scored/metrics.json").read_text())["mIoU"] == scores[0]
    photo = save("photo.png", blocks(4)[0])
    imports = run(sys.executable, "-X", "importtime", "it's.py", photo, "mask.png").stderr
    assert " torch" not in imports and " mmseg" not in imports
    assert (
        np.asarray(Image.open("mask.png")) == mmseg_moe.load_model(planned / "run")(photo)
    ).mean() > 0.999


def test_a_further_folder_follows_the_classes_that_were_chosen():
    for folder in ("first", "more"):
        for number in range(2):
            image, labels = blocks([len(folder), number])
            path = save(f"{folder}/{number}.png", image)
            write_labelme(
                labels, ["sky", "crack", "stain"], path, Output(f"{folder}/{number}.json")
            )
    for classes, stain in ((None, "stain"), (["crack"], "background")):
        first = scanned("first", classes=classes)
        class_map = map_classes(first.scan)
        before = list(class_map.classes)
        joined = join_classes(first.scan, class_map, scanned("more").scan)
        assert joined.classes == before and dict(joined.values)["stain"] == stain
