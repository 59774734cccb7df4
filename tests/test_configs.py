"""Every shipped config builds, on generated files in its data set's layout."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner
from mmseg.datasets import COCOStuffDataset
from mmseg.registry import DATASETS, MODELS
from PIL import Image
from support import noise, save

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.test import run_test as evaluate
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.engine.schedules import scale_schedule
from mmseg_moe.utils.config import (
    dataset_configs,
    read_config,
    settle_model_config,
    shipped_configs,
)
from mmseg_moe.utils.errors import InputError


def generate_data(cfg):
    if isinstance(cfg.model.get("superclasses"), str):
        Path(cfg.model.superclasses).write_text(json.dumps(dict(x=["a", "b"], y=["c", "d"])))
        settle_model_config(cfg, MODELS)
    for dataset in dataset_configs(cfg):
        if dataset.type == "ClassFolderDataset":
            for name in (name for names in cfg.model.superclasses.values() for name in names):
                save(f"data/{dataset.split}/{name}/0.png", noise(32, 32))
            continue
        main = dict(ann_file=dataset.get("ann_file"), seg_map_path=dataset.data_prefix.seg_map_path)
        image = f"x{dataset.get('img_suffix', '.jpg')}"
        mask = f"x{dataset.get('seg_map_suffix', '.png')}"
        save(f"data/{dataset.data_prefix.img_path}/{image}", noise(40, 56))
        for split in (main, *dataset.get("extra_splits", ())):
            save(f"data/{split['seg_map_path']}/{mask}", noise(40, 56)[..., 0] % 10)
            if split["ann_file"]:
                Path("data", split["ann_file"]).parent.mkdir(parents=True, exist_ok=True)
                Path("data", split["ann_file"]).write_text("x\n")


def small(name):
    cfg = load_config(name, data_root="data")
    generate_data(cfg)
    for part in (cfg.model.backbone, cfg.model.get("decode_head", {})):
        part["init_cfg"] = None
    cfg.train_dataloader.update(batch_size=2, num_workers=0)
    cfg.test_dataloader.num_workers = 0
    for step in cfg.train_dataloader.dataset.pipeline if "decode_head" in cfg.model else ():
        if step.type == "RandomCrop":
            step.crop_size = 33
        elif step.type == "RandomResize":
            step.scale = (56, 40)
    cfg.log_level = "ERROR"
    return cfg


@pytest.fixture
def quick_init(monkeypatch):
    """Drawing hundreds of millions of random weights would take most of these tests' time."""

    def fill(tensor, *args, **kwargs):
        pattern = torch.randn(4099) * tensor[0].numel() ** -0.5
        tensor.data.copy_(
            pattern.repeat(tensor.numel() // 4099 + 1)[: tensor.numel()].view(tensor.shape)
        )

    monkeypatch.setattr(torch.nn.init, "kaiming_normal_", fill)
    monkeypatch.setattr(torch.nn.init, "kaiming_uniform_", fill)


def architecture(name):
    """Variants of one differ in a gate or a width, which the heads' own tests cover."""
    model = read_config(name).model
    return model.type, model.backbone.type, model.get("decode_head", {}).get("type")


CONFIGS = [name for name in shipped_configs() if not name.startswith("zoo/")]
ONE_OF_EACH = sorted({architecture(name): name for name in CONFIGS}.values())


@pytest.mark.parametrize("name", sorted(set(CONFIGS) - set(ONE_OF_EACH)))
def test_builds_a_model_that_fits_its_data(name):
    cfg = small(name)
    settle_model_config(cfg, MODELS)
    with torch.device("meta"):
        model = MODELS.build(cfg.model)
    loader = Runner.build_dataloader(cfg.train_dataloader)
    classes = model.decode_head.num_classes if "decode_head" in cfg.model else len(model.classes)
    assert classes == len(loader.dataset.metainfo["classes"])
    assert len(next(iter(loader))["inputs"]) == 2
    assert len(DATASETS.build(cfg.test_dataloader.dataset))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_takes_a_step(name, quick_init):
    cfg = small(name)
    if "decode_head" in cfg.model:  # VGG's fc6 would have a hundred million weights
        cfg.model.decode_head.channels = 16
    runner = build_runner(cfg)
    runner.build_train_loop(runner.cfg.train_cfg)
    model, wrapper = runner.model.train(), runner.build_optim_wrapper(runner.optim_wrapper)
    watched = [p for key, p in model.named_parameters() if "score" in key and "bias" in key]
    before = [parameter.clone() for parameter in watched]
    losses = model.train_step(next(iter(runner.train_dataloader)), wrapper)
    assert 0 < losses["loss"] < float("inf")
    assert not all(map(torch.equal, before, watched))
    assert len(runner.test_dataloader.dataset)


def test_the_papers_configs_follow_its_protocol():
    cfg = load_config("moe_spnet/r101_voc")
    assert 4 * cfg.train_dataloader.batch_size == 8 and cfg.param_scheduler.power == 0.9
    assert (cfg.optim_wrapper.optimizer.momentum, cfg.optim_wrapper.optimizer.weight_decay) == (
        0.9,
        5e-4,
    )
    assert [scale.scale_factor for scale in cfg.scales] == [0.5, 0.75, 1, 1.25, 1.5]
    assert MODELS.build(cfg.model.decode_head).mixture.names == [
        f"rate {r}" for r in (6, 12, 18, 24)
    ]


def test_coco_is_read_as_vocs_classes():
    cfg = small("moe_spnet/r101_coco")
    # COCO's ids have gaps, which MMSeg's list of names closes.
    ids = [i for i in range(90) if i + 1 not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
    save(
        "data/annotations/val2017/x.png", np.resize(np.array([*ids, 181, 255], np.uint8), (40, 56))
    )
    dataset = DATASETS.build(cfg.val_dataloader.dataset)
    labels = dataset[0]["data_samples"].gt_sem_seg.data.flatten().tolist()
    other_names = {
        "airplane": "aeroplane",
        "motorcycle": "motorbike",
        "couch": "sofa",
        "tv": "tvmonitor",
    }
    voc = list(dataset.metainfo["classes"])
    names = [
        other_names.get(name, name.replace(" ", ""))
        for name in COCOStuffDataset.METAINFO["classes"][:80]
    ]
    assert labels[:82] == [voc.index(name) if name in voc else 0 for name in names] + [0, 255]
    assert len(set(labels)) == 22


def test_cityscapes_ids_are_read_as_mmsegs_converter_writes_them():
    cfg = small("moe_spnet/r101_cityscapes")
    save(
        "data/gtFine/val/x_gtFine_labelIds.png", np.resize(np.arange(34, dtype=np.uint8), (40, 56))
    )
    sample = DATASETS.build(cfg.val_dataloader.dataset)[0]["data_samples"]
    labels = sample.gt_sem_seg.data.flatten()[:34]
    scored = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]
    assert labels[scored].tolist() == list(range(19)) and (labels == 255).sum() == 15


def test_results_for_the_voc_server():
    cfg = small("moe_spnet/r101_voc")
    cfg.model.backbone.update(depth=50, stem_channels=4, base_channels=4)
    cfg.model.decode_head.update(in_channels=128, channels=4)
    torch.save(build_runner(cfg).model.state_dict(), "weights.pth")
    save("data/JPEGImages/2008_000006.jpg", noise(20, 30))
    Path("data/ImageSets/Segmentation/test.txt").write_text("2008_000006\n")
    evaluate(cfg, "weights.pth", out="out", voc_server="comp6", tta=True)
    image = Image.open("out/results/VOC2012/Segmentation/comp6_test_cls/2008_000006.png")
    assert (image.mode, image.size, image.getpalette()[:6]) == ("P", (30, 20), [0, 0, 0, 128, 0, 0])


def test_voc_without_sbd_says_what_to_do():
    cfg = small("moe_spnet/r101_voc")
    Path("data/ImageSets/Segmentation/aug.txt").unlink()
    with pytest.raises(InputError, match=r"extra_splits=\[\]"):
        Runner.build_dataloader(cfg.train_dataloader)


def test_max_iters_scales_mmsegs_schedules_too():
    schedulers = [dict(begin=0, end=100), dict(begin=100, end=1000, milestones=[500])]
    cfg = Config(dict(train_cfg=dict(max_iters=1000, val_interval=200), param_scheduler=schedulers))
    scale_schedule(cfg, 50)
    assert cfg.train_cfg == dict(max_iters=50, val_interval=10)
    assert cfg.param_scheduler == [dict(begin=0, end=5), dict(begin=5, end=50, milestones=[25])]
    scale_schedule(cfg, 5)  # a warm-up needs two steps to reach the full rate
    assert [(part.begin, part.end) for part in cfg.param_scheduler] == [(0, 2), (2, 5)]


def test_max_iters_leaves_explicit_options_alone():
    options = {"default_hooks.checkpoint.interval": 20}
    cfg = load_config("moe_spnet/r101_voc", max_iters=400, cfg_options=options)
    assert (cfg.train_cfg.val_interval, cfg.default_hooks.checkpoint.interval) == (40, 20)


def test_two_lengths_are_refused():
    with pytest.raises(InputError, match="length once"):
        load_config("moe_spnet/r101_voc", max_iters=400, cfg_options={"train_cfg.max_iters": 800})
