"""Groups, further folders, and the record of what a model has seen."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import block_folder, blocks, save, scanned

import mmseg_moe
from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.splitting import add_folders
from mmseg_moe.utils.errors import InputError


def add(name, image, labels, root="data", suffix="png", **options):
    save(f"{root}/images/{name}.{suffix}", image, **options)
    save(f"{root}/masks/{name}.png", labels)


def folds_by(index, key):
    folds = {}
    for path, fold in index.folds.items():
        folds.setdefault(key(Path(path)), set()).add(fold)
    return folds


def samples(root):
    return FolderScan(root, DataOptions()).samples


@pytest.mark.parametrize("layout", ["p{0}/{1}", "site{2}/p{0}/{1}", "p{0}/visit{1}/view"])
def test_subfolders_are_groups(layout):
    for number in range(18):
        add(layout.format(number // 3, number % 3, number // 9), *blocks(number))
    index = scanned()
    folds = folds_by(index, lambda path: next(p for p in path.parts if p.startswith("p")))
    assert [len(of_patient) for of_patient in folds.values()] == [1] * 6
    assert any("6 named groups" in line for line in index.summary())


def test_too_few_subfolders_are_groups_only_when_asked():
    for number in range(12):
        add(f"p{number // 4}/{number}", *blocks(number))
    assert not scanned().group_names
    assert (
        list(map(len, folds_by(scanned(group_by="folder"), lambda p: p.parent).values())) == [1] * 3
    )


def test_folders_that_are_named_for_classes_or_that_own_a_class_are_no_groups():
    names = ["background", "red", "green", "blue"]
    for number in range(12):
        add(f"{names[number // 3]}/{number}", *blocks(number, classes=4), root="named")
        add(
            f"p{number // 3}/{number}",
            *blocks(number, classes=4 if number < 3 else 3),
            root="owned",
        )
    Path("named/classes.txt").write_text("\n".join(names))
    assert not scanned("named").group_names
    assert not scanned("owned").group_names


def test_a_regular_expression_names_groups_in_every_folder():
    for number in range(15):
        add(f"exp{number % 3}_tile{number // 3}", *blocks(number))
    add("exp9_tile2", *blocks(99), root="more")
    options = DataOptions(group_by=r"tile(\d+)")
    index = add_folders(scanned(group_by=options.group_by), [FolderScan("more", options)])
    assert len(index.folds) == 16
    assert list(map(len, folds_by(index, lambda path: path.stem[-1]).values())) == [1] * 5


@pytest.mark.parametrize(
    ("rule", "cause"), [("folder", "no groups"), ("x", "no groups"), ("(", "regular")]
)
def test_a_rule_that_names_no_group_is_refused(rule, cause):
    with pytest.raises(InputError, match=cause):
        scanned(block_folder(all=4), group_by=rule)


def test_a_group_on_both_sides_of_the_users_split_is_named():
    for number in range(8):
        add(f"{'val' if number < 2 else 'train'}/p{number % 4}/{number}", *blocks(number))
    notes = mmseg_moe.check("data")["val"][0].notes
    assert any(note.startswith("2 scored image(s)") and "share a group" in note for note in notes)


def test_a_further_folder_repeats_nothing_and_its_correction_is_scored():
    block_folder(all=6)
    shutil.copytree("data", "more")
    image, labels = blocks([0, 2])
    save("more/masks/all2.png", labels.T.copy())
    first = scanned()
    index = add_folders(first, [FolderScan("more", DataOptions())])
    paths = [Path(stats.sample.image).as_posix() for stats in index.scored]
    assert index.splits["train"] == index.scored
    assert paths == [f"{'more' if n == 2 else 'data'}/images/all{n}.png" for n in range(6)]
    assert index.folds[paths[2]] == first.folds["data/images/all2.png"]


def test_reading_flags_apply_to_a_further_folder():
    for root, offset in (("data", 0), ("more", 10)):
        for number in range(3):
            image, labels = blocks(offset + number)
            save(f"{root}/images/{number}.png", image)
            save(f"{root}/masks/{number}_ours.png", labels)
            save(f"{root}/masks/{number}_theirs.png", 0 * labels)
    further = mmseg_moe.check("data", "more", mask_suffix="_ours", void=2)["train"][1]
    expected = np.bincount(np.ravel([blocks(10 + number)[1] for number in range(3)]))
    assert further.pixels == expected.tolist()


CHANGES = {
    "jpeg": lambda image, labels: (image, labels),
    "mirrored": lambda image, labels: (image[:, ::-1], labels[:, ::-1]),
    "renumbered": lambda image, labels: (image, 2 - labels),
    "resized": lambda image, labels: (
        Image.fromarray(image).resize((150, 150)),
        Image.fromarray(labels).resize((150, 150), Image.NEAREST),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_record_knows_an_image_that_was_saved_again(change):
    for number in range(6):
        add(number, *blocks(number, 112))
        add(
            number,
            *CHANGES[change](*blocks(number + 3, 112)),
            root="again",
            suffix="jpg",
            quality=70,
        )
    stored = json.dumps(Provenance.of_training(samples("data"), {}).to_meta())
    matches = Provenance.from_meta(json.loads(stored)).match(samples("again"))
    assert [bool(match.same) for match in matches] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("has_defects", [True, False])
def test_the_record_tells_a_fixed_cameras_frames_apart(has_defects):
    scene, parts = blocks(0, 112)
    for number in range(8):
        labels = parts.copy() if has_defects else 0 * parts
        labels[3 : 3 + 4 * has_defects, 2 + 3 * number : 6 + 3 * number] = 3
        image = scene + np.random.default_rng(number).integers(0, 3, scene.shape, np.uint8)
        add(number, image, labels, root="data" if number < 4 else "later")
    matches = list(Provenance.of_training(samples("data"), {}).match(samples("later")))
    assert all(match.alike for match in matches)
    assert not any(match.same for match in matches)
