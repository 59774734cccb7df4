"""Exports with things added, renamed or left behind, as they are after some use."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import save, scanned

import mmseg_moe
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.utils.errors import InputError

POLYGONS = "0 .1 .1 .9 .1 .5 .4\n1 .1 .6 .5 .6 .3 .9\n"
NAMES = [f"p{number}.jpg" for number in range(6)]


def photo(name):
    rng = np.random.default_rng(list(name.encode()))
    pixels = Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).resize((48, 48))
    save(f"data/{name}", np.asarray(pixels))
    return np.asarray(pixels)


def bars(*values):
    labels = np.zeros((48, 48), np.uint8)
    for row, value in enumerate(values):
        labels[4 + 10 * row : 12 + 10 * row, 5:40] = value
    return labels


def pairs(folder, count, values=(1,)):
    for number in range(count):
        photo(f"images/{folder}/{number}.jpg")
        save(f"data/masks/{folder}/{number}.png", bars(*values))


def write(name, content):
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    Path("data", name).write_text(content if isinstance(content, str) else json.dumps(content))


def coco(name, images, classes=("road", "car")):
    shapes = [
        {
            "image_id": i,
            "category_id": c,
            "segmentation": [[2, 20 * c, 40, 20 * c, 20, 18 + 20 * c]],
        }
        for i in range(len(images))
        for c in range(len(classes))
    ]
    listed = [{"id": i, "file_name": image} for i, image in enumerate(images)]
    categories = [{"id": c, "name": own} for c, own in enumerate(classes)]
    write(name, {"images": listed, "categories": categories, "annotations": shapes})


def yolo(folder, count):
    for number in range(count):
        photo(f"images/{folder}/p{number}.jpg")
        write(f"labels/{folder}/p{number}.txt", POLYGONS)


def read(**words):
    return scanned("data", **words)


def sizes():
    return [len(facts) for facts in read().splits.values()]


@pytest.mark.parametrize(
    "folders, expected",
    [
        ({"trainset": 5, "valset": 3, "testset": 2}, [5, 3, 2]),
        ({"train": 5, "eval": 3}, [5, 3, 0]),
        ({"train/test_track": 5, "val/train_station": 3}, [5, 3, 0]),
        ({"train/source": 2, "train/target": 3, "val/target": 3}, [5, 3, 0]),
        ({"val": 2, "test": 4}, [2, 0, 4]),
    ],
)
def test_folders_name_the_splits(folders, expected):
    for folder, count in folders.items():
        pairs(folder, count)
    assert sizes() == expected


def test_lists_without_a_training_list_leave_the_rest_to_train():
    pairs("all", 9)
    write("val.txt", "0\n1\n2")
    write("test.txt", "3")
    assert sizes() == [5, 3, 1]


def test_the_labels_own_splits_beat_a_folders_name():
    for name in NAMES:
        photo(f"train/{name}")
    photo("test/unlabelled.jpg")
    coco("annotations/train.json", NAMES[:2])
    coco("annotations/val.json", NAMES[2:])
    assert sizes() == [2, 4, 0]


def test_labels_never_go_to_another_splits_namesake():
    for name in NAMES:
        photo(f"train/{name}"), photo(f"test/q{name}")
    coco("annotations/train.json", NAMES)
    coco("annotations/val.json", [f"val/q{name}" for name in NAMES])
    with pytest.raises(InputError, match="val/qp0.jpg' is not in the data"):
        read()


def test_a_name_alone_removes_no_image():
    pairs("train", 4), pairs("val", 2)
    moved = np.roll(photo("images/train/3.jpg"), 2, 1)
    save("data/images/val/3_aug1.jpg", moved)
    save("data/masks/val/3_aug1.png", bars(1, 1))
    assert sizes() == [4, 3, 0]
    assert "val/3_aug1.jpg" in str(mmseg_moe.check("data")["val"][0].notes)


def test_files_of_namesakes_go_by_their_own_names():
    for time in ("day", "night"):
        for name in NAMES:
            photo(f"images/{time}/{name}")
        coco(f"annotations/instances_{time}.json", NAMES, [time])
    coco("annotations/person_keypoints_day.json", NAMES, ["person"])
    assert all(Path(f.sample.name).parent.name in f.mask.names for f in read().scan.samples)


def test_uploads_are_found_under_their_first_names():
    for number in range(4):
        photo(f"my photo ({number}).jpg")
    coco("result.json", [f"../upload/1/abcdef1{n}-my_photo_{n}.jpg" for n in range(4)])
    assert sum(sizes()) == 4


def test_leftovers_do_not_hide_the_labels():
    yolo("train", 6), yolo("val", 3)
    for name in ("labels", "val_batch0_labels", "val_batch0_pred", "val_batch1_labels"):
        photo(f"runs/segment/train/{name}.jpg")
    write("metadata.json", '{"a": 1}\n{"a": 2}\n')
    assert (read().scan.contents.format, sizes()) == ("YOLO", [6, 3, 0])


@pytest.mark.parametrize(
    "text, names", [("1 euro\n2 euro", ["1 euro", "2 euro"]), ("1 cat\n0 dog", ["dog", "cat"])]
)
def test_numbers_in_a_class_list(text, names):
    yolo("all", 3)
    write("classes.txt", text)
    assert map_classes(read().scan).classes == ["background", *names]


def test_poses_are_refused():
    yolo("all", 3)
    write("data.yaml", "kpt_shape: [1, 2]\nnames: [a, b]")
    with pytest.raises(InputError, match="data.yaml is for poses"):
        read()


def test_a_name_that_the_data_has_never_moves_to_another_class():
    for name in NAMES:
        photo(name)
    coco("all.json", NAMES)
    with pytest.raises(InputError, match="rename them all in that order"):
        read(classes=["cars", "road"])
    assert (
        dict(map_classes(read(classes=["bus", "car", "road"]).scan).values)["background"]
        == "background"
    )


@pytest.mark.parametrize("middle, classes", [(100, ["0", "100", "255"]), (7, ["0", "7"])])
def test_255_is_white_beside_greys_and_void_beside_numbers(middle, classes):
    pairs("all", 3, (middle, 255))
    assert map_classes(read().scan).classes == classes


def test_white_objects_tagged_as_no_data_are_a_class():
    Path("data/masks").mkdir(parents=True)
    for number in range(3):
        photo(f"images/{number}.tif")
        tag = 42113, "s", 0, "255", True
        tifffile.imwrite(f"data/masks/{number}.tif", bars(255), extratags=[tag])
    assert map_classes(read(classes=["ground", "roof"]).scan).values == [
        (0, "ground"),
        (255, "roof"),
    ]


def test_a_zip_whose_entries_collide_is_refused():
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("images", ""), archive.writestr("images/a.jpg", "")
    with pytest.raises(InputError, match="data.zip cannot be unpacked"):
        scanned("data.zip")


@pytest.mark.parametrize("present", ["first/1.jpg", "second/1.jpg"])
def test_labels_for_an_absent_image_do_not_go_to_its_namesake(present):
    for name in (present, present.replace("1", "2"), present.replace("1", "3"), "first/0.jpg"):
        photo(name)
    coco("labels.json", ["second/0.jpg", *(present.replace("1", n) for n in "123")])
    data = scanned("data")
    assert sorted(Path(item.sample.image).stem for item in data.scan.samples) == ["1", "2", "3"]
    assert any("second/0.jpg" in note for note in data.summary())


def test_stale_folders_still_find_their_images():
    for name in NAMES:
        photo(f"photos/{name}")
    coco("labels.json", [f"day{at % 2}/{name}" for at, name in enumerate(NAMES)])
    assert len(scanned("data").scan.samples) == len(NAMES)


def semantic_yolo(settings, values):
    for place in ("first", "second"):
        for number in range(3):
            photo(f"images/{place}/{number}.jpg")
            save(f"data/drawn/{place}/{number}.png", bars(*values))
    write("data.yaml", f"train: images/first\nval: images/second\nmasks_dir: drawn\n{settings}")
    return scanned("data")


@pytest.mark.parametrize(
    ("settings", "values", "meanings"),
    [
        ("names: [no, car]", (1, 255), {0: "no", 1: "car", 255: None}),
        ("names: {0: crack}", (1,), {0: "background", 1: "crack"}),
        ("names: [crack]", (255,), {0: "background", 255: "crack"}),
        (
            "names: [road, car]\nlabel_mapping: {-1: ~, 0: ignore_label, 7: 0, 26: 1, 27: 1}",
            (7, 26, 27),
            {0: None, 7: "road", 1: "car", 26: "car", 27: "car"},
        ),
    ],
)
def test_semantic_yolo_takes_names_splits_and_mapping_from_its_yaml(settings, values, meanings):
    data = semantic_yolo(settings, values)
    assert dict(map_classes(data.scan).values) == meanings
    assert map_classes(data.scan).classes == list(dict.fromkeys(filter(None, meanings.values())))
    assert [item.sample.name for item in data.splits["val"]] == [
        f"images/second/{number}" for number in range(3)
    ]


@pytest.mark.parametrize("mapping", ["{1: 5}", "{1: car}", "[1, 2]"])
def test_a_bad_label_mapping_is_named(mapping):
    with pytest.raises(InputError, match="data.yaml: label_mapping is malformed"):
        semantic_yolo(f"names: [road, car]\nlabel_mapping: {mapping}", (1,))
