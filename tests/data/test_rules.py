"""A guess removes no image; every file has a fate; what is stored follows what it depends on."""

import json
import shutil
import zipfile
from collections import Counter
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from mmseg.registry import DATASETS
from PIL import Image
from support import block_folder, blocks, cli, save, scanned

import mmseg_moe
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.formats.class_lists import parse_class_list
from mmseg_moe.datasets.io.images import read_raster
from mmseg_moe.utils.cache import cache_folder
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import write_labels

TRIANGLE = [[5, 5], [40, 8], [20, 45]]


def sizes(index):
    return [len(samples) for samples in index.splits.values()]


def pixels_by_class(root="data", **options):
    index = scanned(root, **options)
    class_map = map_classes(index.scan)
    return dict(zip(class_map.classes, class_map.pixels(index.samples), strict=True))


def write_labelme(path, label="red", kind="polygon", points=TRIANGLE):
    shapes = [dict(label=label, points=points, shape_type=kind)] if points else []
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(dict(shapes=shapes, imagePath=f"{Path(path).stem}.png")))


def write_prediction(path, labels):
    write_labels(labels, [[0, 0, 0], [255, 0, 0], [0, 255, 0]], Output(path, "a model"))


def fixed_camera(rng):
    return blocks(0)[0] + rng.integers(0, 3, (56, 56, 3), np.uint8)


def microscope(rng):
    radius = np.hypot(*(np.indices((56, 56)) - 27.5))
    return (220 - 3 * radius + rng.normal(0, 2, (56, 56))).astype(np.uint8)


def near_blank(rng):
    tile = np.full((56, 56), 128, np.uint8)
    tile.flat[rng.choice(tile.size, 6)] = 160
    return tile


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("take", [fixed_camera, microscope, near_blank])
def test_distinct_images_are_never_copies_however_alike(take, suffix):
    rng = np.random.default_rng(1)
    for split, count in dict(train=12, val=4, test=4).items():
        for number in range(count):
            save(f"data/images/{split}/{number}.{suffix}", take(rng), quality=95)
            save(f"data/masks/{split}/{number}.png", blocks(0)[1])
    assert sizes(scanned()) == [12, 4, 4]


@pytest.mark.parametrize("seed", range(8))
def test_a_true_copy_leaves_the_scored_side_unless_its_labels_differ(seed):
    block_folder(train=5, val=2, test=2)
    side = (56, 84, 42)[seed % 3]
    image, labels = (
        Image.fromarray(np.rot90(pixels if seed < 4 else pixels[::-1], seed))
        for pixels in blocks([0, 3])
    )
    for split in ("val", "test"):
        save(f"data/images/{split}/copy.{('png', 'jpg')[seed % 2]}", image.resize((side, side)))
    save("data/masks/val/copy.png", labels.resize((side, side), Image.NEAREST))
    save("data/masks/test/copy.png", Image.fromarray(blocks(9)[1]).resize((side, side), 0))
    index = scanned()
    assert sizes(index) == [5, 2, 3]
    assert "val/copy" in str(index.summary())


def test_a_fixed_cameras_series_are_cut_into_stretches_and_said_to_flatter():
    rng = np.random.default_rng(0)
    for value, (name, count) in enumerate(dict(good=20, crack=20, scratch=10).items()):
        for number in range(count):
            labels = np.zeros((56, 56), np.uint8)
            labels[number : number + 4, :4] = value
            save(f"data/images/{name}_{number}.png", fixed_camera(rng))
            save(f"data/masks/{name}_{number}.png", labels)
    index = scanned()
    folds = {Path(path).stem: fold for path, fold in index.folds.items()}
    for name in ("good", "crack"):
        stretches = groupby(folds[f"{name}_{number}"] for number in range(20))
        assert [len(list(frames)) for _, frames in stretches] == [5] * 4
    assert "flatter" in str(mmseg_moe.check("data")["train"][0].index.summary())


def test_a_word_in_a_folders_name_makes_no_split():
    for number in range(10):
        for kind, pixels in zip(("images", "masks"), blocks(number), strict=True):
            save(f"data/{kind}/{('test_tubes', 'flasks')[number % 2]}/{number}.png", pixels)
    assert sizes(scanned()) == [10, 0, 0]


def edit_at_random(rng):
    number = rng.integers(12)
    image = Path(f"data/images/all{number}.png")
    mask = Path(f"data/masks/all{number}.png")
    new_image, new_labels = blocks(rng.integers(1000))
    edits = [
        lambda: save(image, new_image),
        lambda: save(mask, new_labels),
        lambda: mask.unlink(missing_ok=True),
        lambda: image.write_bytes(b"not an image"),
        lambda: Path(f"data/notes{number}.txt").write_text("words"),
        lambda: Path("data/classes.txt").write_text("background\ngreen\nred"),
        lambda: save(f"data/images/new{number}.png", new_image),
        lambda: write_labelme(f"data/images/new{number}.json", rng.choice(["red", "blue"])),
        lambda: (mask.unlink(missing_ok=True), write_prediction(mask, new_labels)),
    ]
    edits[rng.integers(len(edits))]()


def outcome():
    index = scanned(strict=False)
    class_map = map_classes(index.scan)
    pixels = [class_map.pixels(samples).tolist() for samples in index.splits.values()]
    return index.file_uses(), class_map, pixels, index.summary(), list(map(str, index.problems))


@pytest.mark.parametrize("seed", range(6))
def test_after_any_edit_the_fates_sum_to_the_files_and_the_cache_changes_nothing(
    seed, monkeypatch, tmp_path
):
    rng = np.random.default_rng(seed)
    block_folder(all=12)
    for step in range(8):
        edit_at_random(rng)
        with_cache = outcome()
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{step}"))
            assert outcome() == with_cache
        index = scanned(strict=False)
        assert set(index.file_uses()) == {str(p) for p in Path("data").rglob("*") if p.is_file()}
        uses = Counter(fate.use for fate in index.file_uses().values() if fate.role == "image")
        assert [uses[split] for split in index.splits] == sizes(index)
        assert index.summary()[0].startswith(f"Found {uses.total()} images")
        assert not any(stats.model_labelled for stats in index.splits["val"])


def test_check_all_lists_each_fate(capsys):
    save(block_folder() / "images/train/spare.png", blocks(99)[0])
    assert cli("check data --all") == 0
    out = capsys.readouterr().out
    assert "Found 14 images in data: 10 train, 3 validate, 0 test, and 1 are left out." in out
    assert "data/images/val/val0.png: image, val" in out and "classes.txt: other, read" in out
    assert "spare.png: image, left out, among those that have no labels" in out


def test_an_unknown_models_predictions_train_only_beside_the_datas_own_split():
    before = scanned(block_folder(all=25)).stored_split()
    for number in range(10):
        image, labels = blocks([7, number])
        save(f"data/images/new{number}.png", image)
        write_prediction(f"data/masks/new{number}.png", labels)
    assert (scanned().stored_split(), sizes(scanned())) == (before, [25, 0, 0])
    assert sizes(scanned(block_folder(all=25, val=2))) == [35, 2, 0]


def test_shapes_join_masks_by_name_and_beat_a_models_labels():
    before = pixels_by_class(block_folder())
    for name, label in (("a", "green"), ("b", "blue")):
        image, labels = blocks(ord(name))
        save(f"data/images/train/{name}.png", image)
        write_prediction(f"data/masks/train/{name}.png", labels)
        write_labelme(f"data/corrected/{name}.json", label)
    after = pixels_by_class()
    assert list(after) == ["background", "red", "green", "blue"] and after["red"] == before["red"]
    assert after["green"] - before["green"] == after["blue"] == pytest.approx(678, abs=40)


def test_mostly_empty_labels_are_asked_about_but_a_stored_config_keeps_its_meaning():
    for number in range(10):
        save(f"data/{number}.png", blocks(number)[0])
        write_labelme(f"data/{number}.json", points=TRIANGLE if number < 4 else None)
    with pytest.raises(InputError, match="6 of its 10 images have no shapes.*--empty skip"):
        scanned()
    assert [len(scanned(empty=word).samples) for word in ("background", "skip")] == [10, 4]
    assert cli("init data --out my.py --backbone tiny --empty skip") == 0
    dataset = load_config("my.py").train_dataloader.dataset
    assert len(DATASETS.build(dataset)) == 4
    del dataset["empty"], dataset["folds"]
    assert sum(len(DATASETS.build({**dataset, "split": s})) for s in ("train", "val")) == 10


@pytest.mark.parametrize(
    ("shape", "message"), [(dict(label=None), "named None"), (dict(kind="blob"), "blob")]
)
def test_a_shape_that_is_not_understood_is_a_problem(shape, message):
    for number in range(4):
        save(f"data/{number}.png", blocks(number)[0])
        write_labelme(f"data/{number}.json", **(shape if number == 2 else {}))
    with pytest.raises(InputError, match=f"2.json.*{message}"):
        scanned()


def test_images_that_share_a_stem_and_lack_a_mask_are_left_out_by_name():
    for number, (split, end) in enumerate((s, n) for s in ("train", "val") for n in range(3)):
        image, labels = blocks(number)
        save(f"data/images/{split}/frame_v1-{end}.png", image)
        if end != 1:
            save(f"data/masks/{split}/frame_v1-{end}.png", labels)
    index = scanned()
    assert sizes(index) == [2, 2, 0] and str(index.left_out).count("frame_v1-1") == 2


def test_soft_black_and_white_masks_are_cut_in_the_middle():
    white = 0
    for number in range(4):
        mask = np.zeros((224, 224), np.uint8)
        cv2.circle(mask, (90 + 9 * number, 100), 40, 255, -1, cv2.LINE_AA)
        save(f"data/images/{number}.png", blocks(number, 224)[0])
        save(f"data/masks/{number}.png", mask)
        white += (mask > 127).sum()
    assert pixels_by_class()["255"] == pixels_by_class(classes=["crack"])["crack"] == white


@pytest.mark.parametrize(
    "text",
    [
        "0 sky\n7 main road\n",
        "value,name\n0,sky\n7,main road\n",
        "# my classes\nsky: 0\nmain road: 7\n",
        'id;class\r\n0;"sky"\r\n7;"main road";;\r\n',
    ],
)
def test_class_lists_with_values(text):
    assert parse_class_list(text, "classes.txt").entries() == [(0, "sky"), (7, "main road")]


def test_a_colour_tables_columns_go_by_their_titles():
    text = "b,note,name,g,r\n3,,sky,2,1\n6,dark,road,5,4.0\n"
    assert parse_class_list(text, "a.csv").entries() == [((1, 2, 3), "sky"), ((4, 5, 6), "road")]
    with pytest.raises(InputError, match="'300,,Total,7,5' does not fit"):
        parse_class_list(f"{text}300,,Total,7,5", "a.csv")


def test_a_colour_table_names_colour_masks():
    colours = np.array([[0, 0, 0], [200, 0, 0], [0, 9, 90]], np.uint8)
    counts = 0
    for number in range(4):
        image, labels = blocks(number)
        save(f"data/images/{number}.png", image)
        save(f"data/masks/{number}.png", colours[labels])
        counts += np.bincount(labels.ravel())
    Path("data/class_dict.csv").write_text("name,r,g,b\nsea,0,9,90\nsky,0,0,0\nroof,200,0,0\n")
    assert pixels_by_class() == dict(sky=counts[0], roof=counts[1], sea=counts[2])


def test_vocs_own_folder_needs_no_class_list():
    for number in range(4):
        image, labels = blocks(number)
        save(f"VOC2012/JPEGImages/2008_00000{number}.jpg", image)
        save(f"VOC2012/SegmentationClass/2008_00000{number}.png", 7 * labels)
    pixels = pixels_by_class("VOC2012")
    assert [name for name in pixels if pixels[name]] == ["background", "car", "motorbike"]


def test_a_config_refuses_data_that_has_renumbered_its_classes(capsys):
    assert cli("init --out my.py --backbone tiny", block_folder()) == 0
    Path("data/classes.txt").write_text("background\ngreen\nred")
    assert cli("check my.py") == 1 and "now calls 1 'green'" in capsys.readouterr().out


def test_an_unpacked_zip_comes_back_when_the_cache_loses_it():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for path in block_folder().rglob("*.*"):
            archive.write(path)
    first = scanned("data.zip").samples[0].sample
    Path(first.label.path).unlink()
    assert sizes(scanned("data.zip")) == [10, 3, 0]
    shutil.rmtree(cache_folder("zips"))
    np.testing.assert_array_equal(read_raster(first.image).pixels, blocks([0, 0])[0])


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_fault_of_ours_is_not_blamed_on_the_file(name, monkeypatch):
    def broken(*_):
        raise ValueError("ours")

    save(name, blocks(0)[0])
    monkeypatch.setattr("mmseg_moe.datasets.io.tiff.palette_of", broken)
    monkeypatch.setattr("mmseg_moe.datasets.io.images.from_pillow", broken)
    with pytest.raises(ValueError, match="^ours$"):
        read_raster(name)


def test_a_geotiffs_clear_pixels_are_no_data():
    pixels = np.dstack([blocks(0)[0], np.full((56, 56), 255, np.uint8)])
    pixels[:10, :, 3] = 0
    scale = [(33550, "d", 3, (1.0, 1.0, 0.0), True)]
    for name, tags in (("map.tif", scale), ("photo.tif", [])):
        tifffile.imwrite(name, pixels, photometric="rgb", extrasamples=[2], extratags=tags)
    assert read_raster("map.tif").missing.sum() == 560 and read_raster("photo.tif").missing is None
