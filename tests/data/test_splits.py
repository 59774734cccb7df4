import shutil
from pathlib import Path

import numpy as np
import pytest
from mmseg.registry import DATASETS
from PIL import Image
from support import block_folder, blocks, cli, save, scanned, tiny_config, train

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.engine.run_state import state_of


def scene(seed, side=64):
    coarse = np.random.default_rng(seed).integers(0, 256, (side // 8, side // 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.BICUBIC))


def add(name, image, labels=None, suffix="png"):
    save(f"data/images/{name}.{suffix}", image)
    save(
        f"data/masks/{name}.png",
        (image[..., 0] > 128).astype(np.uint8) if labels is None else labels,
    )


def folds(seed=0):
    return {Path(path).stem: fold for path, fold in scanned("data", seed=seed).folds.items()}


def sides(seed=0):
    """Where one fold is held out, as `extend` does."""
    splits = scanned("data", folds=None, seed=seed).splits
    return {Path(f.sample.name).name: side for side, facts in splits.items() for f in facts}


@pytest.mark.parametrize("seed", range(4))
def test_copies_of_one_photo_stay_on_one_side(seed):
    families = {}
    for photo in range(12):
        image, rng = scene(photo), np.random.default_rng(photo)
        versions = [image, image[:, ::-1], np.rot90(image), (0.7 * image).astype(np.uint8)]
        for version in versions:
            add(name := f"{rng.integers(16**8):x}x", version.copy(), suffix="jpg")
            families[name] = photo
        for copy in range(2):  # unlike to the eye, but named as copies
            add(name := f"p{photo}_jpg.rf.{copy:032x}", scene([photo, copy, 1]))
            families[name] = photo + 100
    found = sides(seed)
    assert len({(family, found[name]) for name, family in families.items()}) == 24
    dealt = folds(seed)
    assert len({(family, dealt[name]) for name, family in families.items()}) == 24
    assert 0.1 <= list(found.values()).count("val") / len(found) <= 0.4


@pytest.mark.parametrize("videos", [1, 6])
def test_neighbouring_frames_stay_together(videos):
    for video in range(videos):
        wide = scene(video, 256)
        for frame in range(60 // videos):
            add(f"{'abcdef'[video]}_{frame}", wide[:64, 2 * frame : 2 * frame + 64].copy())
    found = folds()
    rows = [[found[f"{'abcdef'[v]}_{f}"] for f in range(60 // videos)] for v in range(videos)]
    changes = sum(a != b for row in rows for a, b in zip(row, row[1:], strict=False))
    assert changes == (3 if videos == 1 else 0)
    assert set(found.values()) == {0, 1, 2, 3}


@pytest.mark.parametrize("seed", range(6))
def test_rare_classes_reach_both_sides_or_else_training(seed):
    for photo in range(20):
        labels = (scene(photo)[..., 0] > 128).astype(np.uint8)
        labels[:4] = {3: 2, 11: 2, 7: 3}.get(photo, 0)
        add(f"p{photo}", scene(photo), labels)
    found = sides(seed)
    assert {found["p3"], found["p11"]} == {"train", "val"} and found["p7"] == "train"


def configured(config="my.py"):
    cfg = load_config(config)
    datasets = {
        side: DATASETS.build(cfg[f"{side}_dataloader"].dataset) for side in ("train", "val")
    }
    return {
        Path(data.get_data_info(at)["img_path"]).stem: side
        for side, data in datasets.items()
        for at in range(len(data))
    }


def test_added_pairs_are_used_and_no_image_changes_sides():
    for photo in range(30):
        add(f"p{photo}", scene(photo))
    assert cli("init data --out my.py --backbone tiny") == 0
    stored = scanned(folds=None).stored_split()
    with open("my.py", "a") as config:  # as earlier releases wrote it
        for loader in ("train_dataloader", "val_dataloader"):
            print(f"\n{loader}['dataset'].update(folds=None, **{stored})", file=config)
    before = configured()
    held = next(name for name, side in before.items() if side == "val")
    for photo in range(30, 60):
        add(f"p{photo}", scene(photo))
    add("again", scene(int(held[1:])))
    after = configured()
    assert len(after) == 61 and before.items() <= after.items() and after["again"] == "val"
    assert 0.15 < list(after.values()).count("val") / len(after) < 0.35


def test_a_project_folder_moves():
    block_folder("it's {{fileDirname}}/data")
    assert (
        cli(
            "init --backbone tiny",
            "it's {{fileDirname}}/data",
            "--out",
            "it's {{fileDirname}}/configs/my.py",
        )
        == 0
    )
    assert len(configured("it's {{fileDirname}}/configs/my.py")) == 13
    shutil.move("it's {{fileDirname}}", "moved")
    assert len(configured("moved/configs/my.py")) == 13


def test_the_users_own_split_does_not_leak(capsys):
    block_folder(train=6, val=3, test=2)
    for split, source in (("val", 0), ("test", 1)):
        image, labels = blocks([0, source])
        save(f"data/images/{split}/copy.jpg", image, quality=90)
        save(f"data/masks/{split}/copy.png", labels)
    splits = scanned("data").splits
    assert [len(part) for part in splits.values()] == [6, 3, 2]
    assert cli("check data") == 0
    assert "copies of training images: data/images/test/copy.jpg" in capsys.readouterr().out


def test_a_config_that_names_its_folders_does_not_leak_either(scenes):
    shutil.copytree(scenes, "data")
    for kind in ("images", "masks"):
        shutil.copy(f"data/{kind}/train/0003.png", f"data/{kind}/val/copy.png")
    runner = train(tiny_config("data", "run", 1))
    assert len(runner.val_dataloader.dataset) == 5 and "copy.png" in state_of(runner).data_notes[0]
