"""Folders that are refused, and the advice in each refusal, followed."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import block_folder, blocks, cli, noise, save, scanned

import mmseg_moe


def refusal(capsys, line="check data"):
    assert cli(line) == 1
    return " ".join(capsys.readouterr())


def pixels_of(**options):
    results = mmseg_moe.check("data", **options)
    assert not any(result.problems for parts in results.values() for result in parts)
    return np.sum([result.pixels for result in results["train"]], 0).tolist()


@pytest.mark.parametrize("masks", ["data/1st_manual", "beside"])
def test_masks_in_any_folder_pair_by_their_path_below_it(masks, capsys):
    expected = np.zeros(4, int)
    for seed, name in enumerate(["a/1", "a/2", "b/1", "b/2"]):
        image, labels = blocks(seed)
        save(f"data/scans/{name}.png", image)
        save(f"{masks}/{name}.png", labels)
        expected += np.bincount(labels.ravel(), minlength=4)
    assert "--masks" in refusal(capsys)
    assert pixels_of(masks=masks) == expected.tolist()
    assert cli(f"train data --masks {masks} --backbone tiny --max-iters 1 --work-dir run") == 0
    assert cli("test run/config.py run") == 0


def test_one_of_two_folders_of_masks_is_picked(capsys):
    for seed in range(4):
        save(f"data/images/{seed}.png", blocks(seed)[0])
        for name, row in (("masks_ann", 8), ("masks_bob", 16)):
            save(f"data/{name}/{seed}.png", np.uint8(np.indices((56, 56))[0] < row))
    Path("data/masks_ann").rename("data/masks_eve")
    assert "--masks" in refusal(capsys)
    assert pixels_of(masks="masks_bob")[1] == 4 * 16 * 56


def test_numbered_objects_are_no_classes(capsys):
    for seed in range(5):
        labels = np.zeros((56, 56), np.uint8)
        labels[: 5 + 4 * seed, :3] = np.arange(1, 6 + 4 * seed)[:, None]
        save(f"data/images/{seed}.png", blocks(seed)[0])
        save(f"data/masks/{seed}.png", labels)
    advice = re.search(r"For objects, pass (.*?)\. ", refusal(capsys))[1]
    assert cli(f"check data {advice}") == 0
    assert pixels_of(classes="background,object", mask_values="0,rest")[1] == 3 * 65


def test_a_colour_that_is_painted_on_the_photo(capsys):
    for seed in range(4):
        photo = noise(20, 20, seed)
        save(f"data/images/{seed}.png", photo)
        photo[:5] = 255, 0, 0
        save(f"data/masks/{seed}.png", photo)
    advice = re.search(r"photo, pass (.*?)\. ", refusal(capsys))[1]
    assert cli(f"check data {advice}".replace("R:G:B", "255:0:0")) == 0
    assert pixels_of(classes="background,object", mask_values="rest,255:0:0")[:2] == [1200, 400]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("{}.csv", "image,mask\n", "images/{0}.png,masks/{0}.png\n"),
        ("{}.csv", "\ufeffid;name\r\n", '7;"{0}"\r\n'),
        ("{}.csv", ",id,code\n", "0,{0}," + 200_000 * "7" + "\n"),
        ("ImageSets/{}.txt", "", "{0}\n"),
    ],
    ids=range(4),
)
def test_split_lists_are_read(name, header, row):
    block_folder(all=5)
    Path("data/ImageSets").mkdir()
    for split, numbers in (("train", "012"), ("val", "34")):
        text = header + "".join(row.format(f"all{number}") for number in numbers)
        Path("data", name.format(split)).write_bytes(text.encode())
    assert [s.sample.name[-1] for s in scanned().splits["val"]] == ["3", "4"]


def test_a_leftover_image_does_not_take_another_patients_mask():
    for seed, name in enumerate(["a/1", "a/2", "a/3"]):
        save(f"data/images/{name}.png", blocks(seed)[0])
        save(f"data/masks/{name}.png", blocks(seed)[1])
    save("data/images/patient1/7.png", blocks(7)[0])
    save("data/masks/patient2/7.png", blocks(8)[1])
    assert len(scanned().samples) == 3


@pytest.mark.parametrize("masks", ["../train_masks", "../annotations/training"])
def test_the_masks_folder_may_be_named_like_a_split(masks):
    for seed in range(3):
        save(f"data/{seed}.png", blocks(seed)[0])
        save(f"data/{masks}/{seed}.png", blocks(seed)[1])
    assert len(scanned(masks=masks).samples) == 3
