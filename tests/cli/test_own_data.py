import shutil
from pathlib import Path

import numpy as np
import pytest
from mmseg.registry import DATASETS
from PIL import Image
from support import noise, save

from mmseg_moe.apis.arguments import load_config
from mmseg_moe_entry import main

LABELS = (np.arange(40 * 48).reshape(40, 48) // 100 % 3).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 0, 200]], np.uint8)


def folder(mask, images="images/{}", masks="masks/{}", splits=("train", "val"), count=2):
    for split in splits:
        for index in range(count):
            image = noise(40, 48, seed=[len(split), index])
            save(f"data/{images.format(split)}/{index}{('.jpg', '.JPG')[index % 2]}", image)
            save(f"data/{masks.format(split)}/{index}.png", mask)


def init(*options, classes="a,b,c"):
    return main(
        ["init", "data", "--classes", classes, "--out", "my.py", "--backbone", "tiny", *options]
    )


def loaded(split="val"):
    return DATASETS.build(load_config("my.py")[f"{split}_dataloader"].dataset)


def first_labels():
    return loaded()[0]["data_samples"].gt_sem_seg.data[0].numpy()


@pytest.mark.parametrize(
    ("mask", "classes", "options", "expected"),
    [
        (LABELS, "a,b,c", [], LABELS),
        (LABELS + 1, "a,b,c", [], LABELS),
        (LABELS * 100, "a,b,c", [], LABELS),
        (LABELS, "a,b", ["--void", "2"], np.where(LABELS == 2, 255, LABELS)),
        (LABELS, "a,b", ["--void", "0"], LABELS - 1),
        (LABELS, "a,b", ["--mask-values", "0,1+2"], LABELS > 0),
        (np.array([0, 1, 255], np.uint8)[LABELS], "a,b", [], np.where(LABELS == 2, 255, LABELS)),
        (np.uint8(255) * (LABELS > 0), "a,b", [], LABELS > 0),
        (COLOURS[(LABELS > 0) * 1], "a,b", [], LABELS > 0),
        (COLOURS[LABELS], "a,b,c", ["--mask-values", "0,200:0:0,#0000c8"], LABELS),
    ],
)
def test_init_recognises_masks(mask, classes, options, expected):
    folder(mask)
    assert init(*options, classes=classes) == 0
    np.testing.assert_array_equal(first_labels(), expected)
    assert main(["check", "my.py"]) == 0


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (COLOURS[LABELS], "a,b,c"),
        (LABELS, "a,b"),
        (np.array([0, 1, 255], np.uint8)[LABELS], "a,b,c"),
        (np.uint8(255) * (LABELS > 0), "a,b,c"),
    ],
)
def test_init_does_not_guess(mask, classes, capsys):
    folder(mask)
    assert init(classes=classes) == 1
    assert "--mask-values" in capsys.readouterr().err and not Path("my.py").exists()


@pytest.mark.parametrize(
    "layout",
    [
        ("img_dir/{}", "ann_dir/{}"),
        ("Images/{}", "annotations/{}", ("training", "validation")),
        ("{}/images", "{}/labels"),
        ("{}", "{}annot"),
    ],
)
def test_init_recognises_layouts(layout):
    folder(LABELS, *layout)
    assert init() == 0 and len(loaded("train")) == len(loaded("val")) == 2


def images_of(dataset):
    return {dataset.get_data_info(index)["img_path"] for index in range(len(dataset))}


def test_init_makes_seeded_folds():
    folder(LABELS, "images", "masks", count=10)
    draws = []
    for _ in range(2):
        assert init() == 0
        assert images_of(loaded("train")) == images_of(loaded("val"))
        draws.append(loaded("val").folds)
        assert init() == 1  # and never overwrites
        for path in Path().glob("my.*"):
            path.unlink()
    assert draws[0] == draws[1] and len(draws[0]) == 10 and len(set(draws[0].values())) == 4


def test_odd_names_stay_text_from_init_to_the_picture(capsys):
    folder(LABELS)
    names = ['it\'s "x"\\', "{{ fileDirname }}", "_$\\frac$ é {{$HOME:x}}"]
    assert init(classes=",".join(names)) == 0
    assert list(loaded().metainfo["classes"]) == names
    assert (
        main(
            ["train", "my.py", "--max-iters", "2", "--cfg-options", "model.backbone.init_cfg=None"]
        )
        == 0
    )
    assert (
        main(["predict", "work_dirs/my", "data/images/val/1.JPG", "--out", "out", "--explain"]) == 0
    )
    assert Image.open("out/masks/1.png").size == (48, 40) and Path("out/explain/1.png").exists()


def test_check_reports_everything_and_fails(capsys):
    folder(LABELS)
    init(classes="a,b,c,unseen")
    save("data/masks/train/0.png", LABELS + 7)
    save("data/masks/val/1.png", LABELS[:5])
    assert main(["check", "my.py"]) == 1
    report = capsys.readouterr().out
    for text in (
        "0.png: no class has the value 7",
        "1.png: it is 48×5",
        "Never seen in train: unseen",
        "36.46 %",
    ):
        assert text in report


def test_shipped_configs_can_be_copied_and_inherited():
    assert main(["configs", "moe_spnet/r101_voc", "--out", "copy.py"]) == 0
    assert main(["configs", "configs/moe_spnet/r101_voc.py", "--inherit", "--out", "child.py"]) == 0
    Path("elsewhere").mkdir()
    for name in ("copy.py", "child.py"):
        assert (
            load_config(shutil.move(name, "elsewhere")).model
            == load_config("moe_spnet/r101_voc").model
        )


def test_missing_data_is_a_message_not_a_traceback(capsys):
    assert main(["train", "moe_spnet/r18_camvid"]) == 1
    assert "trainannot/" in capsys.readouterr().err
