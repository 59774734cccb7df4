"""The shipped models. Those on DINOv2 download it, and are skipped offline."""

from pathlib import Path

import mmengine
import numpy as np
import pytest
from mmseg.apis import inference_model, init_model
from support import REPO, TINY_VIT, block_folder, noise, real_data, save, train

from mmseg_moe import load_model
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.errors import InputError
from mmseg_moe_entry.zoo import zoo_models, zoo_table

pytestmark = pytest.mark.slow

ON_DINOV2 = [entry for entry in zoo_models() if entry["Config"].startswith("configs/zoo/")]


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["Name"])


def loaded(name, **options):
    try:
        return load_model(name, device="cpu", **options)
    except InputError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))


@each(zoo_models())
def test_a_model_fits_its_config(entry):
    by_name, with_config = (
        loaded(entry["Name"]),
        loaded(entry["Name"], config=REPO / entry["Config"]),
    )
    image = noise(64, 80)
    np.testing.assert_array_equal(by_name(image), with_config(image))
    assert len(by_name.classes) == by_name.model.decode_head.num_classes


def test_mmsegs_api_takes_a_model_without_its_backbone():
    path, ours = save("photo.png", noise(64, 80)), loaded("streets-fast", exact=True)
    files = map(str, (REPO / "configs/zoo/streets_fast.py", REPO / "zoo/streets-fast.safetensors"))
    result = inference_model(init_model(*files, device="cpu"), str(path))
    assert (result.pred_sem_seg.data[0].numpy() == ours(path)).mean() > 0.999


@each(ON_DINOV2)
def test_the_index_and_the_card_say_what_the_file_says(entry):
    loaded(entry["Name"])
    meta, card = read_checkpoint(entry["Name"]).meta, REPO / f"zoo/{entry['Name']}.md"
    score = entry["Results"]["Metrics"]["mIoU"]
    assert score == meta["scores"]["mIoU"] and f"mIoU {score:.2f}" in card.read_text("utf-8")
    assert meta["terms"].startswith(entry["License"]) and meta["credit"]
    (row,) = [line for line in zoo_table().splitlines() if f" {entry['Name']} " in line]
    assert entry["License"] in row


@each(ON_DINOV2)
def test_a_config_trains(entry):
    cfg = load_config(entry["Config"], data_root=block_folder(train=2, val=1), max_iters=2)
    *edges, vit = cfg.model.backbone.get("backbones", [cfg.model.backbone])
    vit.arch = TINY_VIT
    head = cfg.model.decode_head
    if head.type == "MoESPPlusHead":
        head.in_channels[1] = 64
    else:
        vit.out_indices = (1, 2, 3)
        head.in_channels = 16 if head.type == "MoESPHead" else [16] * 3
    for backbone in edges:
        backbone.init_cfg = None
    for data in dataset_configs(cfg):
        split = "val" if data.pipeline[0].type == "LoadImageFromFile" else "train"
        data.data_prefix = dict(img_path=f"images/{split}", seg_map_path=f"masks/{split}")
        data.pop("ann_file", None)
        if "mask_values" in data:
            data.mask_values = [(0, cfg.classes[0]), (1, cfg.classes[1]), (2, None)]
    if cfg.train_cfg.type == "StoredFeatureLoop":
        cfg.train_cfg.update(views=2, crop=4)
    else:
        cfg.train_dataloader.batch_size = 2
    cfg.default_hooks.report, cfg.log_level = None, "ERROR"
    assert train(cfg).iter == 2 and "mIoU" in read_checkpoint(cfg.work_dir).meta["scores"]


def test_the_zoo_is_small_and_its_index_is_whole():
    files = list((REPO / "zoo").glob("*.safetensors"))
    assert {file.stem for file in files} == {entry["Name"] for entry in zoo_models()}
    assert sum(file.stat().st_size for file in files) <= 67 * 2**20
    for metafile in mmengine.load(REPO / "model-index.yml")["Import"]:
        for entry in mmengine.load(REPO / metafile)["Models"]:
            assert Path(REPO, entry["Config"]).is_file()


@pytest.mark.parametrize("name", ["streets-fast", "streets"])
def test_fast_arithmetic_keeps_the_labels_of_fp32(name):
    frames = sorted(real_data("CamVid/val").iterdir())[::60]
    fast, exact = loaded(name), loaded(name, exact=True)
    assert fast.fast and not exact.fast
    least = 0.995 if supports_bf16("cpu") else 0.98  # int8
    assert np.mean(np.equal(fast(frames), exact(frames))) >= least
