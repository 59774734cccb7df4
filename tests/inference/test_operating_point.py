"""Thresholds and least areas: what the report promises, and that every interface agrees."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from support import block_folder, blocks, cli, run, save

from mmseg_moe import load_model
from mmseg_moe.evaluation.operating_points import count_points, operating_points, recommended_area
from mmseg_moe.ops.regions import Runs, without_small_regions

CLASSES = ["background", "a", "b"]


def blotches(seed, count=3):
    field = np.random.default_rng(seed).random((count, 50, 60))
    return ndimage.gaussian_filter(field, (0, 2, 2)).argmax(0)


def cleaned(labels, label, area):
    parts = ndimage.label(labels == label)[0]
    return np.where((np.bincount(parts.ravel())[parts] < area) & (parts > 0), 0, labels)


def regions(mask):
    parts, count = ndimage.label(mask)
    return [parts == part for part in range(1, count + 1)]


@pytest.mark.parametrize("seed", range(3))
def test_small_regions_become_background_or_else_a_neighbour(seed):
    labels = blotches(seed)
    found = without_small_regions(labels, dict(min_areas=[0, 30, 90], background=0))
    np.testing.assert_array_equal(found, cleaned(cleaned(labels, 1, 30), 2, 90))
    merged = without_small_regions(labels, dict(min_areas=[30] * 3))
    assert min(part.sum() for label in range(3) for part in regions(merged == label)) >= 30


@pytest.mark.parametrize("seed", range(3))
def test_each_point_counts_what_its_least_area_leaves(seed):
    labels = blotches(seed)
    predicted = np.where(blotches(seed + 9, 2), labels, blotches(seed + 5))
    counts = count_points(labels, Runs.of(labels, predicted), None, 3)
    for point in operating_points([counts], CLASSES, 1):
        kept = cleaned(predicted, 1, point["min_area"]) == 1
        wanted = [part for part in regions(labels == 1) if part.sum() >= 16]
        assert point["found"] == sum(kept[part].mean() >= 0.5 for part in wanted)
        assert point["false"] == sum((labels[part] == 1).mean() < 0.1 for part in regions(kept))


def test_the_recommended_area_removes_specks_and_keeps_objects():
    labels = np.zeros((60, 60), int)
    labels[:10, :10] = 1
    predicted = labels.copy()
    predicted[20:25, 20:25] = predicted[50, 50] = 1
    counts = count_points(labels, Runs.of(labels, predicted), None, 3)
    assert recommended_area([counts], 1, 100) == 32


SETTINGS = ["--threshold", "red=0.9", "--min-area", "green=256"]


def test_every_interface_agrees(planned):
    pytest.importorskip("onnxruntime")
    model, photo = planned / "run", planned / "data/images/val/val0.png"
    plain = load_model(model, exact=True)
    probabilities = plain.probabilities(photo)
    probabilities[1] = np.where(probabilities[1] >= 0.9, 2, -1)
    expected = cleaned(probabilities.argmax(0), 2, 256)
    assert (expected != plain(photo)).any()

    assert cli("predict", model, photo, "--out", "out", "--exact", *SETTINGS) == 0
    assert cli("test", planned / "data", model, "--out", "tested", *SETTINGS) == 0
    assert cli("publish", model, "--out", "published", *SETTINGS) == 0
    assert "With those of its run, it has mIoU" in Path("published/README.md").read_text()
    assert cli("export published --out model.onnx") == 0
    run(sys.executable, "model.py", photo, "script.png", PYTHONPATH=".")
    masks = [*map(Image.open, ("out/masks/val0.png", "tested/val0.png", "script.png"))]
    masks += [load_model(name, exact=True)(photo) for name in ("published", "model.onnx")]
    chosen = dict(threshold={"red": 0.9}, min_area={"green": 256})
    for mask in (*masks, load_model(model, exact=True, **chosen)(photo)):
        assert (np.asarray(mask) == expected).mean() > 0.998


def test_auto_gives_what_the_report_promised(planned):
    metrics = json.loads((planned / "run/metrics.json").read_text())
    assert "Choosing an operating point" in (planned / "run/report.html").read_text()
    assert cli("test", planned / "data", planned / "run", "--min-area", "auto") == 0
    tested = json.loads(Path("work_dirs/data_test/metrics.json").read_text())
    for name, area in metrics["min_areas"].items():
        points = metrics["classes"][name]["operating_points"]
        promised = next(p for p in points if (p["min_area"], p["threshold"]) == (area, None))
        given = tested["classes"][name]["operating_points"][0]
        assert (given["found"], given["false"]) == (promised["found"], promised["false"])


@pytest.mark.parametrize(
    "flags",
    [
        "--threshold red=1.5",
        "--threshold red=nan",
        "--threshold pink=0.5",
        "--min-area 12",
        "--min-area red=-1",
        "--min-area red=1 --min-area red=2",
        "--every 0",
        "--polygons geojson",
    ],
)
def test_a_bad_value_is_refused_before_any_work(flags, planned, capsys):
    assert cli(f"predict {flags} --out out", planned / "run", planned / "data/images") == 1
    assert flags.split()[0] in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_low_threshold_counts_where_another_class_is_likelier():
    labels = np.zeros((8, 8), int)
    likeliest = [torch.tensor(pair).expand(8, 8, 2) for pair in ((0.35, 0.2), (1, 2))]
    counts = count_points(labels, Runs.of(labels, labels), likeliest, 3)
    points = [point for point in operating_points([counts], CLASSES, 2) if point["min_area"] == 1]
    assert [point["threshold"] for point in points if point["false"]] == [0.1]


def test_an_extended_model_keeps_the_operating_point_and_the_limits(planned):
    block_folder("more", classes=("background", "red", "green", "blue"), train=4, val=2)
    assert cli("publish", planned / "run", "--out", "old", *SETTINGS) == 0
    assert cli("extend old more --max-iters 2 --work-dir grown") == 0
    old, grown = load_model("old"), load_model("grown")
    assert grown.model.test_cfg.thresholds == [None, 0.9, None, None]
    assert grown.familiarity.min_brightness <= old.familiarity.min_brightness
    assert len(grown.familiarity.features) > len(old.familiarity.features)


def test_thresholds_on_a_large_image_count_its_own_pixels(planned):
    for kind, pixels in zip(("images", "masks"), blocks(99, 896), strict=True):
        save(f"large/{kind}/a.png", pixels)
    assert cli("test large", planned / "run", "--scale", "photos") == 0
    metrics = json.loads(Path("work_dirs/large_test/metrics.json").read_text())
    points = metrics["classes"]["red"]["operating_points"]
    found = {p["threshold"]: p["found"] for p in points if p["min_area"] == 2**15}
    assert found[0.3] == found[None] > 0
