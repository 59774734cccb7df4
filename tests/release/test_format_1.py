"""What release 23858d8 wrote and predicted. The files in ``format1`` must never be remade."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmseg_moe import load_model
from mmseg_moe_entry import main

STORED = Path(__file__).parent / "format1"
ZOO = ("moe-spnet_r18_camvid", "moe-spnet-plus_r18_camvid", "fcn-ahfa_r18_camvid")


def assert_predicts(model, expected):
    scene = np.asarray(Image.open(STORED / "scene.png")).repeat(4, 0).repeat(4, 1)
    same = load_model(model, device="cpu")(scene) == np.asarray(Image.open(STORED / expected))
    assert same.mean() > 0.9999  # processors round differently


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_predicts_as_it_did(name):
    assert_predicts(name, f"{name}.png")


@pytest.mark.parametrize("name", ["iter_40.pth", "model.safetensors"])
def test_stored_models_predict_as_they_did(name):
    assert_predicts(STORED / name, "run.png")


@pytest.mark.parametrize("config", ["init_config.txt", "dumped_config.txt"])
def test_a_stored_config_tests_and_resumes_its_run(config):
    shutil.copytree(STORED / "data", "data")
    shutil.copy(STORED / config, "my.py")
    Path("run").mkdir()
    shutil.copy(STORED / "iter_40.pth", "run")
    assert main(["test", "my.py", "run"]) == 0
    assert main(["train", "my.py", "--work-dir", "run", "--resume", "--max-iters", "42"]) == 0
    checkpoint = torch.load("run/iter_42.pth", weights_only=True)
    assert {int(state["step"]) for state in checkpoint["optimizer"]["state"].values()} == {42}
