import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import head_config, launch, noise, save, tiny_config, train

from mmseg_moe import load_model
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.sweep import choose_threshold
from mmseg_moe.apis.test import run_test as evaluate
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.class_folders import ClassFolderDataset
from mmseg_moe.models.classifiers.hierarchy import (
    cluster_confusions,
    read_hierarchy,
    split_by_ancestor,
)
from mmseg_moe.utils.errors import InputError
from mmseg_moe_entry import main

COLOURS = dict(
    red=(220, 0, 0),
    yellow=(220, 220, 0),
    blue=(0, 0, 220),
    teal=(0, 220, 220),
    black=(0, 0, 0),
    white=(220, 220, 220),
)
OLD = dict(warm=["red", "yellow"], cold=["blue", "teal"])


def colour_config(name, superclasses, variant="", steps=40):
    """A classifier of plain colours, which a tiny network learns in moments."""
    for split, count in (("train", 10), ("val", 2)):
        for colour in (colour for members in superclasses.values() for colour in members):
            for index in range(count):
                pixels = np.array(COLOURS[colour], np.uint8) + noise(8, 8, index) // 8
                save(f"data/{split}/{colour}/{index}.png", pixels)
    Path(f"data/{name}.json").write_text(json.dumps(superclasses))
    cfg = load_config(
        f"mediated/r18_cifar100{variant}", data_root="data", work_dir=name, max_iters=steps
    )
    cfg.model.backbone.update(stem_channels=8, base_channels=8, init_cfg=None)
    cfg.model.superclasses = f"{name}.json"
    cfg.optim_wrapper.update(type="OptimWrapper", optimizer=dict(lr=2e-3))
    cfg.train_dataloader.batch_size, cfg.log_level = 12, "ERROR"
    cfg.dump(f"{name}.py")
    return cfg


def unchanged(before, after, prefixes):
    old, new = (read_checkpoint(name).state for name in (before, after))
    keys = [key for key in old if key.startswith(prefixes)]
    return len(keys) > 50 and all(torch.equal(old[key], new[key]) for key in keys)


def test_train_sweep_cluster_extend_and_predict():
    cfg = colour_config("old", OLD, steps=80)
    assert main(["train", "old.py"]) == 0
    assert main(["sweep", "old.py", "old", "--out", "sweep"]) == 0
    rows = json.loads(Path("sweep/sweep.json").read_text())["val"]
    assert rows[-1]["top1"] == 100 and [rows[i]["contested"] for i in (0, -1)] == [0, 100]
    assert rows[0]["MFLOPs"] < rows[-1]["MFLOPs"] and Path("sweep/sweep.png").exists()
    assert evaluate(cfg, "old").items() <= next(row for row in rows if row["T"] == 4).items()
    assert main(["superclasses", "old.py", "old", "--out", "clusters.json"]) == 0
    assert sorted(sum(read_hierarchy("clusters.json").values(), [])) == sorted(
        sum(OLD.values(), [])
    )

    grown = colour_config("new", dict(OLD, grey=["black", "white"]), steps=160)
    with pytest.raises(InputError, match=r"no superclass: \['black', 'white'\]"):
        cfg.work_dir = "refused"
        train(cfg)
    assert main(["extend", "old", "new.py"]) == 0
    assert unchanged("old", "new", ("shared.", "experts."))
    assert load_model("new").classes == [*load_model("old").classes, "black", "white"]
    assert evaluate(grown, "new")["top1"] == 100
    assert main(["predict", "new", "data/val/black/0.png", "--out", "out"]) == 0
    (ranking,) = json.loads(Path("out/predictions.json").read_text()).values()
    assert next(iter(ranking)) == "black"


@pytest.mark.parametrize("variant", ["_single", "_branching"])
def test_the_papers_comparisons_learn(variant):
    cfg = colour_config("run", OLD, variant, steps=80)
    assert train(cfg).message_hub.get_scalar("val/top1").current() >= 75


def test_adding_classes_to_a_segmenter(scenes):
    def config(name, groups):
        classes = sum(map(len, groups.values()))
        cfg = tiny_config(scenes, name, custom_hooks=[])
        cfg.model.decode_head = head_config(
            "mediated", classes, groups=groups, in_channels=8, in_index=0, norm_cfg=dict(type="BN")
        )
        for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
            names = loader.dataset.metainfo.classes
            loader.dataset.mask_values = [
                (i, n if i < classes else None) for i, n in enumerate(names)
            ]
            loader.dataset.metainfo = dict(classes=names[:classes])
        cfg.dump(f"{name}.py")

    config("old", dict(land=[0, 1], built=[2]))
    config("new", dict(land=[0, 1], built=[2], things=[3, 4]))
    config("regrouped", dict(land=[0, 2], built=[1], things=[3, 4]))
    assert main(["train", "old.py"]) == main(["extend", "old", "new.py"]) == 0
    assert main(["extend", "old", "regrouped.py"]) == 1
    with pytest.raises(InputError, match="group the classes differently"):
        load_model("new", config="regrouped.py")
    assert unchanged("old", "new", ("backbone.", "decode_head.experts."))
    assert main(["sweep", "new.py", "new", "--out", "sweep", "--thresholds", "0", "4"]) == 0
    rows = json.loads(Path("sweep/sweep.json").read_text())["val"]
    assert (
        rows[0]["contested"] == 0
        and rows[1]["mIoU"] == evaluate(load_config("new.py"), "new")["mIoU"]
    )
    assert (
        main(["predict", "new", str(scenes / "images/val/0000.png"), "--out", "out", "--explain"])
        == 0
    )


def test_clustering_finds_the_confused_blocks():
    block = np.array([0, 1, 2, 0, 1, 2])
    confusion = 5 * (block[:, None] == block) + 50 * np.eye(6)
    assert list(cluster_confusions(confusion, "abcdef", 3).values()) == [
        ["a", "d"],
        ["b", "e"],
        ["c", "f"],
    ]


def test_wordnet_split():
    Path("is_a.txt").write_text("root tool\ntool saw\nroot cup\n\nanimal dog\n")
    assert split_by_ancestor("is_a.txt", ["cup", "dog", "saw"], "root") == dict(
        root=["cup", "saw"], rest=["dog"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": ["x"], "a": ["y"]}', "twice"), ("[1]", "should hold"), ("{", "Cannot read")],
)
def test_bad_hierarchy_files(text, message):
    Path("h.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_hierarchy("h.json")


@pytest.mark.parametrize("on_disk", ["caf\u00e9", "cafe\u0301"])
@pytest.mark.parametrize("typed", ["caf\u00e9", "cafe\u0301"])
def test_accents_match_however_they_are_stored(on_disk, typed):
    save(f"train/{on_disk}/0.png", noise(8, 8))
    Path("h.json").write_text(json.dumps(dict(places=[typed])))
    classes = read_hierarchy("h.json")["places"]
    dataset = ClassFolderDataset(data_root=".", split="train", metainfo=dict(classes=classes))
    assert classes == ["caf\u00e9"] and dataset[0]["img_path"] == f"train/{on_disk}/0.png"


def test_the_chosen_threshold_is_the_cheapest_safe_and_accurate_one():
    rows = [
        dict(T=t, false_stops=f, top1=a)
        for t, f, a in ((0, 5, 80), (2, 0.9, 70), (4, 0.1, 71), (6, 0, 71.05))
    ]
    assert choose_threshold(rows) == 4


@pytest.mark.slow
def test_the_classifier_resumes_in_any_phase_and_trains_in_two_processes():
    colour_config("run", OLD, steps=25)
    every = [
        "--cfg-options",
        "default_hooks.checkpoint.interval=1",
        "default_hooks.checkpoint.max_keep_ckpts=-1",
    ]
    launch("dist_train.sh", "run.py", 2, *every)
    whole = read_checkpoint("run/iter_25.pth").state
    for done, finished in (
        (24, ("shared.", "mediator.", "experts.")),
        (15, ("shared.", "mediator.")),
    ):
        for step in range(done + 1, 26):
            Path(f"run/iter_{step}.pth").unlink()
        assert main(["train", "run.py", "--resume"]) == 0
        state = read_checkpoint("run/iter_25.pth").state
        assert all(torch.equal(whole[key], state[key]) for key in state if key.startswith(finished))
        assert state["confidences.0.weight"].any()
