"""A checkpoint may come from anyone."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from support import noise, tiny_config, train

from mmseg_moe import load_model
from mmseg_moe.apis.test import run_test as evaluate
from mmseg_moe.checkpoint import locate_checkpoint, read_checkpoint, run_checkpoints
from mmseg_moe.utils.errors import InputError


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class ReachesThroughGetattr:
    def __reduce__(self):
        return getattr, (torch.Tensor, "__class__")


@pytest.fixture
def checkpoint(trained):
    return read_checkpoint(run_checkpoints(trained.work_dir)[0]).content


@pytest.mark.parametrize("payload", [MakesAFolder(), ReachesThroughGetattr()])
def test_a_pickle_does_not_run(checkpoint, scenes, payload):
    Path("run").mkdir()
    torch.save({**checkpoint, "extra": payload}, "run/iter_1.pth")
    init = dict(type="Pretrained", checkpoint="run/iter_1.pth")
    for use in (
        lambda: load_model("run"),
        lambda: evaluate(tiny_config(scenes, "other"), "run"),
        lambda: train(tiny_config(scenes, "run", resume=True)),
        lambda: train(tiny_config(scenes, "other", model__backbone__init_cfg=init)),
    ):
        with pytest.raises(InputError, match="iter_1.pth is damaged, or holds more than"):
            use()
    assert not Path("ran").exists()


def test_resuming_does_not_execute_a_stored_config(checkpoint, scenes):
    checkpoint["meta"].update(dict.fromkeys(("cfg", "config"), "__import__('os').mkdir('ran')"))
    Path("run").mkdir()
    torch.save(checkpoint, "run/iter_30.pth")
    assert train(tiny_config(scenes, "run", 31, resume=True)).iter == 31
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c["model"].update(neck=dict(type="os.mkdir", path="ran")),
        lambda c: c["model"]["decode_head"].update(act_cfg=dict(type="os.mkdir", path="ran")),
        lambda c: c["model"]["backbone"].update(_scope_="ran"),
        lambda c: c["model"].update(neck=dict(type="CrossEntropyLoss", class_weight="w.pkl")),
        lambda c: c["test_dataloader"]["dataset"]["pipeline"].append(
            dict(type="RandomResize", scale=[9, 9], resize_type="os.mkdir", path="ran")
        ),
        lambda c: c["test_dataloader"]["dataset"]["pipeline"].append(
            dict(type="os.mkdir", path="ran")
        ),
    ],
)
def test_only_registered_types_are_built(checkpoint, change):
    config = json.loads(checkpoint["meta"]["mmseg_moe_config"])
    change(config)
    checkpoint["meta"]["mmseg_moe_config"] = json.dumps(config)
    torch.save(checkpoint, "bad.pth")
    with pytest.raises(InputError, match="a checkpoint may"):
        load_model("bad.pth")
    assert not Path("ran").exists()


def test_a_misfit_names_the_keys(checkpoint):
    state = checkpoint["state_dict"]
    state["stray"], state["backbone.bn1.bias"] = state.pop("backbone.conv1.weight"), torch.zeros(1)
    torch.save(checkpoint, "bad.pth")
    message = (
        "(?s)missing: backbone.conv1.weight.*unexpected: stray.*wrong shape: backbone.bn1.bias"
    )
    with pytest.raises(InputError, match=message):
        load_model("bad.pth")


def test_a_later_format_and_a_cut_file(checkpoint, trained):
    assert checkpoint["meta"]["mmseg_moe_format"] == 4
    checkpoint["meta"]["mmseg_moe_format"] = 5
    torch.save(checkpoint, "later.pth")
    Path("cut.pth").write_bytes(Path("later.pth").read_bytes()[:5000])
    with pytest.raises(InputError, match="Upgrade mmseg-moe"):
        load_model("later.pth")
    with pytest.raises(InputError, match="cut.pth is damaged"):
        load_model("cut.pth")


def test_hub_addresses(trained, monkeypatch):
    shutil.copy(locate_checkpoint(trained.work_dir), "hub.pth")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda *a, revision, **_: asked.append((*a, revision)) or "hub.pth",
    )
    assert load_model("hf://me/mine")(noise()).shape == (12, 16)
    locate_checkpoint("hf://me/mine@v2/sub/file.safetensors")
    assert asked == [
        ("me/mine", "model.safetensors", None),
        ("me/mine", "sub/file.safetensors", "v2"),
    ]


def test_other_rates_are_refused_though_the_weights_fit(trained, scenes):
    other = tiny_config(scenes, "run", model__decode_head__dilations=(1, 2, 3, 4))
    with pytest.raises(InputError, match=r"dilations=\[1, 3, 6, 12\], and the config has"):
        evaluate(other, trained.work_dir)
    spelt_out = dict(gate="prediction", dilations=[1, 3, 6, 12], align_corners=False)
    assert evaluate(tiny_config(scenes, "run", model__decode_head=spelt_out), trained.work_dir)


def test_a_work_directory_means_its_newest_checkpoint():
    for name in ("model.safetensors", "iter_9.pth", "iter_10.pth"):
        Path(name).touch()
    assert locate_checkpoint(".").name == "iter_10.pth"


def test_bare_weights_take_their_classes_from_the_config(checkpoint, trained):
    torch.save(checkpoint["state_dict"], "bare.pth")
    trained.dump("config.py")
    assert (
        load_model("bare.pth", config="config.py").classes == load_model(trained.work_dir).classes
    )
