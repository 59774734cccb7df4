"""Our heads in MMSeg's own configs, under its own unmodified tools."""

import importlib.util
import re
import sys
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from mmengine import Config
from mmseg.apis import inference_model, init_model
from support import REPO, run, tiny_config, train

from mmseg_moe import load_model
from mmseg_moe.compat import mmcv_ops
from mmseg_moe.compat.layers import protect_dilated_depthwise
from mmseg_moe.datasets.synthetic import CLASSES, PALETTE
from mmseg_moe.engine.resolve import resolve
from mmseg_moe.utils.config import read_config

MIM = Path(mmseg.__file__).parent / ".mim"
SWAPS = {
    "deeplabv3plus/deeplabv3plus_r18-d8_4xb2-80k_cityscapes-512x1024.py": dict(
        type="MoESPHead", in_channels=512, in_index=3
    ),
    "segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py": dict(
        type="AHFAHead", in_channels=[64, 160, 256], in_index=[1, 2, 3]
    ),
    "mobilenet_v2/mobilenet-v2-d8_fcn_4xb4-160k_ade20k-512x512.py": dict(
        type="MoESPPlusHead", in_channels=[24, 320], in_index=[0, 3]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SWAPS)
def test_a_swapped_head_under_mmsegs_tools(source, scenes):
    cfg = Config.fromfile(MIM / "configs" / source)
    cfg.custom_imports = dict(imports=["mmseg_moe"])
    cfg.model.decode_head = dict(SWAPS[source], channels=8, num_classes=5)
    # The rest only makes the run small and offline.
    cfg.model.pretrained = cfg.model.backbone.init_cfg = None
    cfg.model.data_preprocessor.size = (64, 64)
    if cfg.model.get("auxiliary_head"):
        cfg.model.auxiliary_head.num_classes = 5
    cfg.test_pipeline = [
        dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")
    ]
    for split in ("train", "val", "test"):
        folder = "train" if split == "train" else "val"
        cfg[f"{split}_dataloader"].update(num_workers=0, persistent_workers=False)
        cfg[f"{split}_dataloader"].dataset = dict(
            type="BaseSegDataset",
            data_root=str(scenes),
            data_prefix=dict(img_path=f"images/{folder}", seg_map_path=f"masks/{folder}"),
            img_suffix=".png",
            metainfo=dict(classes=CLASSES, palette=PALETTE),
            pipeline=cfg.test_pipeline,
        )
    cfg.train_cfg.max_iters = 2
    cfg.dump("swapped.py")

    trained = run(sys.executable, MIM / "tools/train.py", "swapped.py", "--work-dir", "run").stdout
    tested = run(sys.executable, MIM / "tools/test.py", "swapped.py", "run/iter_2.pth").stdout
    assert re.findall(r"mIoU: [\d.]+", trained) == re.findall(r"mIoU: [\d.]+", tested) != []
    image = str(scenes / "images/val/0000.png")
    result = inference_model(init_model("swapped.py", "run/iter_2.pth", device="cpu"), image)
    assert result.seg_logits.data.shape == (5, 48, 48)
    if torch.__version__ >= "2.6":  # before, torch cannot read mmengine's own pickles safely
        np.testing.assert_array_equal(
            load_model("run", config="swapped.py")(image), result.pred_sem_seg.data[0]
        )


@pytest.mark.skipif(importlib.util.find_spec("mmcv._ext") is not None, reason="mmcv is compiled")
def test_a_compiled_op_says_what_is_missing():
    from mmcv.ops import nms

    with pytest.raises(RuntimeError, match="needs the compiled mmcv"):
        nms(torch.zeros(1, 4), torch.zeros(1), 0.5)


def test_without_mmcv_the_error_gives_the_command():
    code = "import sys; sys.modules['mmcv'] = None; import mmseg_moe"
    assert "pip install 'mmcv-lite" in run(sys.executable, "-c", code, check=False).stderr


@pytest.mark.parametrize("rate", [6, 12])
def test_dilated_depthwise_gradients_in_bf16_and_channels_last(rate):
    conv = torch.nn.Conv2d(64, 64, 3, padding=rate, dilation=rate, groups=64)
    x = torch.randn(2, 64, 32, 32)
    (expected,) = torch.autograd.grad(conv(x).square().sum(), conv.weight)
    protect_dilated_depthwise(conv.to(memory_format=torch.channels_last))
    with torch.autocast("cpu", torch.bfloat16):
        output = conv(x.contiguous(memory_format=torch.channels_last))
    (got,) = torch.autograd.grad(output.float().square().sum(), conv.weight)
    assert (got - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("version", "installed", "message"),
    [
        ("2.2.0", {"mmcv": "2.2.0"}, "this is mmcv 2.2.0. Run: mim install"),
        ("2.1.0", {"mmcv": "2.0.1", "mmcv-lite": "2.1.0"}, "pip uninstall -y mmcv mmcv-lite"),
    ],
)
def test_an_unusable_mmcv_gets_its_cause_and_command(version, installed, message, monkeypatch):
    def look_up(name):
        if name not in installed:
            raise mmcv_ops.metadata.PackageNotFoundError(name)
        return installed[name]

    monkeypatch.setattr("mmcv.__version__", version)
    monkeypatch.setattr(mmcv_ops.metadata, "version", look_up)
    with pytest.raises(ImportError, match=message):
        mmcv_ops.make_mmseg_importable()


def test_our_model_combines_with_mmsegs_data_set_and_schedule():
    theirs = Path(mmseg.__file__).parent / ".mim/configs/_base_"
    parts = ("datasets/cityscapes.py", "schedules/schedule_40k.py", "default_runtime.py")
    bases = [REPO / "configs/_base_/models/moe_spnet_r101.py", *(theirs / part for part in parts)]
    Path("my.py").write_text(f"_base_ = {list(map(str, bases))}\nwork_dir = 'run'\n")
    cfg = resolve(read_config("my.py")).cfg
    assert (cfg.model.decode_head.type, cfg.val_evaluator.type) == (
        "MoESPHead",
        "SceneParsingMetric",
    )
    assert cfg.train_dataloader.dataset.type == "CityscapesDataset"


def test_a_config_without_evaluators_gets_ours(scenes):
    cfg = tiny_config(scenes, "run", 1)
    cfg.pop("val_evaluator"), cfg.pop("test_evaluator")
    assert "fwIoU" in train(cfg).val()
