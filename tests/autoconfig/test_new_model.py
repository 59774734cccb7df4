from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import block_folder, blocks, cli, plan_as_on, save, scanned

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.autoconfig import new_model, speed
from mmseg_moe.autoconfig.builder import build_config
from mmseg_moe.autoconfig.model_specs import DINOV2, SPECS, default_spec
from mmseg_moe.autoconfig.new_model import class_weights, setup_new_model, weight_power
from mmseg_moe.autoconfig.scale import choose_scale
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.class_mapping import map_classes

TINY = "train data --backbone tiny --max-iters 1 --cfg-options"


def scale_of(root):
    index = scanned(root)
    return choose_scale(index, map_classes(index.scan), DINOV2)


def config_for(index, spec=None, minutes=10):
    class_map = map_classes(index.scan)
    setup = setup_new_model(index, class_map, spec or default_spec(), minutes)
    return build_config(index, class_map, setup)


def resized(root, sizes):
    for seed, size in enumerate(sizes):
        for kind, pixels in zip(("images", "masks"), blocks(seed), strict=True):
            save(f"{root}/{kind}/{seed}.png", Image.fromarray(pixels).resize(size, Image.NEAREST))
    return root


def test_photos_get_one_scale_whatever_their_size():
    small = scale_of(resized("small", [(480, 320)] * 4))
    large = scale_of(resized("large", [(3000, 2000), (1500, 1000), (600, 400), (2000, 3000)]))
    assert small.size_for(320, 480) == large.size_for(2000, 3000) == (308, 476)


def test_small_tiles_are_enlarged_by_a_factor_that_suits_a_whole_scene_too():
    scale = scale_of(resized("tiles", [(64, 64)] * 4))
    assert scale.size_for(64, 64) == (224, 224) and scale.size_for(640, 640) == (2240, 2240)


def test_small_objects_in_large_images_are_not_shrunk_away():
    for seed in range(3):
        labels = np.zeros((2400, 2400), np.uint8)
        for y, x in np.random.default_rng(seed).integers(2380, size=(30, 2)):
            labels[y : y + 10, x : x + 10] = 1
        save(f"data/masks/{seed}.png", labels)
        save(f"data/images/{seed}.png", np.dstack([200 * labels] * 3))
    config = config_for(scanned("data"))
    assert (
        config["test_pipeline"][1]["factor"] == 1
        and config["train_pipeline"][2]["on_object"] == 0.5
    )
    assert config["model"]["test_cfg"]["crop_size"] == (560, 560)


def test_class_weights():
    assert class_weights(np.array([32e4, 1e4, 312.5, 1, 0, 1e4, 1e5, 1e4])) == [
        0.5,
        1,
        2,
        4,
        4,
        1,
        0.63,
        1,
    ]


def test_minutes_become_steps_and_a_long_budget_tunes_the_backbone(monkeypatch):
    plan_as_on("cpu", monkeypatch)
    data = scanned(block_folder(train=60, val=3))
    short, usual, long = (config_for(data, minutes=m) for m in (1, 4, 600))
    assert 3 < usual["train_cfg"]["max_iters"] / short["train_cfg"]["max_iters"] < 7
    spent = usual["train_cfg"]["max_iters"] * 0.052 + usual["train_cfg"]["views"] * 0.03
    assert 150 < spent < 240 and usual["train_cfg"]["type"] == "StoredFeatureLoop"
    assert long["model"]["backbone"]["tuned_blocks"] == 12 and "views" not in long["train_cfg"]


@pytest.fixture
def slow_machine(monkeypatch):
    """A step takes a second for each million pixels."""

    def measure(model, batch, crop, device):
        return speed.Speed(0.5, 0.5, 0.06, batch * crop**2 / 1e6, 384)

    monkeypatch.setattr(speed, "_measure", measure)
    monkeypatch.setattr(speed, "REMEMBERED_SECONDS", -1)
    plan_as_on("cpu", monkeypatch)
    return scanned(resized("data", [(480, 320)] * 40), folds=None)


def test_a_short_budget_takes_smaller_steps_and_still_fits(slow_machine):
    for minutes, shape in ((20, (6, 16, 0.2)), (8, (4, 14, 0.4)), (2, (4, 10, 0.6))):
        config = config_for(slow_machine, minutes=minutes)
        loop, batch = config["train_cfg"], config["train_dataloader"]["batch_size"]
        assert (batch, loop["crop"], loop["on_object"]) == shape
        spent = loop["max_iters"] * batch * (14 * loop["crop"]) ** 2 / 1e6
        assert 0.25 < spent / (60 * minutes) < 0.8
    plans = (config_for(slow_machine, SPECS["r18-fast"], minutes) for minutes in (20, 6, 2))
    assert [plan["train_pipeline"][2]["window"] for plan in plans] == [256, 192, 128]


def test_spare_time_buys_sharper_images_or_else_a_larger_backbone(monkeypatch):
    plan_as_on("cpu", monkeypatch)

    def choices(index, spec=None, minutes=10):
        config = config_for(index, spec, minutes)
        side = round(config["test_pipeline"][1]["area"] ** 0.5)
        return config["model"]["backbone"].get("arch", "small"), side

    small = scanned(resized("small", [(480, 320)] * 10))
    assert choices(small) == ("small", 392)  # it cannot be downloaded
    monkeypatch.setattr(new_model, "can_download_base", lambda: True)
    assert choices(small) == ("base", 392)
    assert choices(small, DINOV2) == choices(small, minutes=1) == ("small", 392)
    assert "--backbone dinov2-small does without" in config_for(small)["reasons"]["Speed"]

    for number in range(5):
        stripes = (np.indices((800, 800))[number % 2] // 32 % 2).astype(np.uint8)
        save(f"large/images/{number}.png", blocks(number, 800)[0])
        save(f"large/masks/{number}.png", stripes)
    large = scanned("large")
    assert (choices(large, DINOV2), choices(large)) == (("small", 392), ("small", 672))


def test_rare_classes_weigh_more_in_few_steps():
    powers = [weight_power(steps) for steps in (20, 375, 960, 1500, 9000)]
    assert powers == pytest.approx([0.4, 0.4, 0.25, 0.2, 0.2])


def test_every_image_is_seen_however_short_the_budget(slow_machine):
    images = len(slow_machine.splits["train"])
    short, usual = (config_for(slow_machine, minutes=minutes) for minutes in (0.2, 4))
    assert short["train_cfg"]["views"] == images <= usual["train_cfg"]["views"]
    assert short["test_pipeline"][1]["area"] < usual["test_pipeline"][1]["area"]
    assert "seeing every image once takes" in short["reasons"]["Budget"]


def test_init_writes_the_plan_that_train_follows(vit):
    block_folder()
    assert cli("init data --out my.py --backbone", vit) == 0
    assert cli("train data --work-dir run --max-iters 1 --backbone", vit) == 0
    ours, theirs = (load_config(name) for name in ("my.py", "run/config.py"))
    assert all(
        ours[key] == theirs[key] for key in ("model", "train_cfg", "train_pipeline", "reasons")
    )
    assert sorted(path.name for path in Path("data").iterdir()) == [
        "classes.txt",
        "images",
        "masks",
    ]


@pytest.mark.real_speed
def test_r18_is_the_model_that_the_zoo_fine_tunes():
    assert cli("train --max-iters 1 --fine-tune moe-spnet-plus_r18_camvid", block_folder()) == 0
    assert load_config("work_dirs/data/config.py").model.backbone.depth == 18


def test_fine_tuning_keeps_a_model_of_several_backbones_whatever_its_widths(vit):
    Path("edges.py").write_text(
        '_base_ = "./my.py"\n'
        "edges = dict(type='ResNet', depth=18, stem_channels=4, base_channels=4, num_stages=1)\n"
        "edges.update(strides=[1], dilations=[1], out_indices=[0], frozen_stages=1)\n"
        "vit = dict(_base_.model.backbone, detail_channels=None, join_blocks=True)\n"
        "both = dict(_delete_=True, type='SideBySide', backbones=[edges, vit], "
        "scales=[0.9, None])\n"
        "model = dict(backbone=both, decode_head=dict(in_channels=[4, 64], channels=8))\n"
    )
    assert cli("init --out my.py --backbone", vit, block_folder()) == 0
    assert cli("train edges.py --max-iters 2 --work-dir old") == 0
    other = block_folder("other", ("background", "red"))
    assert cli("train --max-iters 2 --fine-tune old --work-dir new", other) == 0
    old, new = (read_checkpoint(name).state for name in ("old", "new"))
    assert old.keys() == new.keys()
    assert all(old[key].equal(new[key]) for key in old if key.startswith("backbone."))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data --minutes 0", "--minutes must be more than 0"),
        ("train data --backbone vit", "--backbone takes"),
        ("train data --work-dir data/run", "inside the data"),
        ("train moe_spnet/r18_camvid --minutes 3", "--minutes is for a data folder"),
        (f"{TINY} model.decode_head.type=MoEHead", "MoEHead is not in the"),
        (f"{TINY} model.decode_head.chanels=4", "unexpected keyword argument 'chanels'"),
        (f"{TINY} optim_wrapper.optimizer.rate=1", "unexpected keyword argument 'rate'"),
        (f"{TINY} train_dataloader.dataset.pipeline.2.aera=1", "keyword argument 'aera'"),
        ("train dta", "neither a data folder nor a config"),
    ],
)
def test_bad_arguments(line, message, capsys):
    block_folder()
    assert cli(line) == 1 and message in capsys.readouterr().err


def test_a_note_on_the_data_is_printed_once(capsys):
    save(block_folder() / "images/train/spare.png", blocks(99)[0])
    assert cli("train data --backbone tiny --max-iters 1") == 0
    assert capsys.readouterr().out.count("have no labels") == 1


@pytest.fixture
def gpu_plan(monkeypatch):
    """Plans as on a card with this much memory, whose step takes 25 ms."""

    def plan(data, minutes, gigabytes=80):
        plan_as_on("cuda", monkeypatch)
        monkeypatch.setattr("mmseg_moe.autoconfig.model_specs.supports_bf16", lambda _: True)
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (1e9 * gigabytes,) * 2)
        monkeypatch.setattr(speed, "_measure", lambda *_: speed.Speed(0, 0.01, 0.01, 0.025, 768))
        monkeypatch.setattr(speed, "REMEMBERED_SECONDS", -1)
        return config_for(data, minutes=minutes)

    return plan


def test_a_gpu_tunes_the_largest_backbone_that_fits(gpu_plan):
    data = scanned(resized("data", [(480, 320)] * 10))
    large, small = (gpu_plan(data, 2, size) for size in (80, 6))
    assert large["model"]["backbone"]["arch"] == "base" and "arch" not in small["model"]["backbone"]
    assert large["model"]["backbone"]["tuned_blocks"] == 12
    assert large["train_cfg"]["type"] == "FastTrainLoop"
    rates = large["optim_wrapper"]
    backbone_rate = (
        rates["optimizer"]["lr"] * rates["paramwise_cfg"]["custom_keys"][".vit."]["lr_mult"]
    )
    assert backbone_rate == pytest.approx(1e-5)


def test_a_gpus_plan_leaves_time_to_start_and_ends_before_it_memorises(gpu_plan):
    data = scanned(resized("data", [(480, 320)] * 60), folds=None)
    short, long = (gpu_plan(data, minutes) for minutes in (1.5, 60))
    assert 20 < 0.025 * short["train_cfg"]["max_iters"] < 60
    assert "memorise" in long["reasons"]["Budget"] and "memorise" not in short["reasons"]["Budget"]
    assert 0.025 * long["train_cfg"]["max_iters"] < 300
