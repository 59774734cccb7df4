"""The right weights load, or one line says why not."""

import http.server
import shutil
import sys
import threading
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch
from support import cli, tiny_config, train

from mmseg_moe import load_model
from mmseg_moe.apis.test import run_test
from mmseg_moe.checkpoint import locate_checkpoint, read_checkpoint
from mmseg_moe.checkpoint.stored_config import safe_inference_config
from mmseg_moe.utils.config import read_config
from mmseg_moe.utils.errors import InputError


def test_two_addresses_with_one_file_name_and_a_missing_one(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for value, name in enumerate("ab"):
        Path(name).mkdir()
        torch.save(dict(w=torch.tensor(value)), f"{name}/model.pth")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{{}}/model.pth"
        assert [int(read_checkpoint(address.format(name)).state["w"]) for name in "aba"] == [
            0,
            1,
            0,
        ]
        with pytest.raises(InputError, match="Could not download .*/c/model.pth.*404"):
            read_checkpoint(address.format("c"))
        server.shutdown()


def test_hub_revisions_and_failures(monkeypatch):
    def download(repository, file, revision, repo_type):
        raise RuntimeError(f"proxy refused {repository} {revision} {file}\nand much more")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match=r"proxy refused me/it refs/pr/1 a/b.pth and much more"):
        locate_checkpoint("hf://me/it@refs/pr/1/a/b.pth")
    with pytest.raises(InputError, match="torchvision"):
        locate_checkpoint("torchvision://nothing")


def test_a_base_in_another_package_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    Path("my.py").write_text("_base_ = 'mmseg::fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py'")
    with pytest.raises(InputError, match="a `package::` base needs pkg_resources"):
        read_config("my.py")


def test_fine_tuning_takes_wrapped_keys_and_never_loads_nothing(trained, scenes):
    state = read_checkpoint(trained.work_dir).state
    torch.save({f"module._orig_mod.{key}": value for key, value in state.items()}, "wrapped.pth")
    torch.save({}, "empty.pth")
    frozen = dict(optim_wrapper__optimizer__lr=0.0)
    model = train(tiny_config(scenes, "run", 1, fine_tune_from="wrapped.pth", **frozen)).model
    assert torch.equal(model.backbone.conv1.weight.cpu(), state["backbone.conv1.weight"])
    with pytest.raises(InputError, match="does not fit"):
        train(tiny_config(scenes, "other", 1, fine_tune_from="empty.pth"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("data_preprocessor.bgr_to_rgb", False),
        ("data_preprocessor.std", [1, 1, 1]),
        ("backbone.dilations", (1, 2)),
        ("backbone.strides", (1, 2)),
        ("decode_head.act_cfg", dict(type="GELU")),
    ],
)
def test_settings_that_change_the_answer_are_refused_by_name(trained, scenes, key, value):
    with pytest.raises(InputError, match=f"trained with model.{key}"):
        run_test(tiny_config(scenes, "run", **{f"model.{key}": value}), trained.work_dir)


def test_test_time_settings_may_differ(trained, scenes):
    changes = {"test_cfg": dict(mode="slide", crop_size=(32, 32)), "decode_head.dropout_ratio": 0.3}
    cfg = tiny_config(scenes, "run", **{f"model.{key}": value for key, value in changes.items()})
    cfg.test_dataloader.dataset.pipeline.insert(2, dict(type="Resize", scale=(64, 64)))
    assert run_test(cfg, trained.work_dir)["aAcc"] > 20


def test_damage_is_refused(trained):
    content = read_checkpoint(trained.work_dir).content
    content["state_dict"]["backbone.bn1.bias"][0] = torch.nan
    torch.save(content, "nan.pth")
    shutil.copy(locate_checkpoint(trained.work_dir), "crc.pth")
    assert cli("publish --out flipped.safetensors", trained.work_dir) == 0
    entry = next(e for e in zipfile.ZipFile("crc.pth").infolist() if e.filename.endswith("/data/0"))
    for name, place in (("crc.pth", entry.header_offset + 400), ("flipped.safetensors", -400)):
        damaged = bytearray(Path(name).read_bytes())
        damaged[place] ^= 1
        Path(name).write_bytes(damaged)
    for name, cause in (
        ("nan.pth", "not finite"),
        ("crc.pth", "CRC"),
        ("flipped.safetensors", "checksum"),
    ):
        with pytest.raises(InputError, match=f"{name} is damaged.*{cause}"):
            load_model(name)


def test_a_stored_timm_backbone_is_built_without_a_download():
    backbone = dict(type="TIMMBackbone", model_name="resnet18.a1_in1k", checkpoint_path="a/b.pth")
    parts = safe_inference_config(dict(model=dict(type="EncoderDecoder", backbone=backbone)), "x")
    assert parts["model"]["backbone"] == {**backbone, "pretrained": False, "checkpoint_path": ""}
    with pytest.raises(InputError, match="model_name"):
        safe_inference_config(
            dict(model=dict(backbone=dict(backbone, model_name="hf-hub:a/b"))), "x"
        )
