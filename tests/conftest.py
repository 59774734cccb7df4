import gc
import logging
import os

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that share cores run many times slower
    os.environ["OMP_NUM_THREADS"] = "1"

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

import mmseg_moe  # before MMSeg, which needs it on mmcv-lite

# isort: split
from mmengine.registry import init_default_scope
from support import block_folder, plan_as_on, tiny_config, tiny_dinov2, train

from mmseg_moe.autoconfig import new_model, speed
from mmseg_moe.datasets.synthetic import write_scenes

FIXED_SPEED = speed.Speed(0.06, 0.15, 0.02, 0.04, 384)


def pytest_collection_finish():
    gc.freeze()  # mmengine collects garbage for each data set, and need not search the imports


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fixed_speed(monkeypatch, request):
    """Plans in tests must not depend on how busy the machine is."""
    if "real_speed" not in request.keywords:
        monkeypatch.setattr(speed, "_measure", lambda *_: FIXED_SPEED)
    monkeypatch.setattr(new_model, "can_download_base", lambda: False)


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    torch.manual_seed(0)
    init_default_scope("mmseg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging, "raiseExceptions", False)  # old loggers hold closed streams


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 12, "val": 5}, size=48)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scenes):
    """The config of a finished tiny run. Its checkpoints are in ``work_dir``."""
    cfg = tiny_config(scenes, tmp_path_factory.mktemp("trained"), 30)
    train(cfg)
    return cfg


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny_dinov2(tmp_path_factory.mktemp("vit") / "tiny")


@pytest.fixture(scope="session")
def planned(tmp_path_factory, vit):
    """A finished `train DATA`: a folder with ``data`` and the work directory, ``run``."""
    root = tmp_path_factory.mktemp("planned")
    block_folder(root / "data")
    with pytest.MonkeyPatch.context() as patch:
        plan_as_on("cpu", patch)
        patch.setattr(speed, "_measure", lambda *_: FIXED_SPEED)
        mmseg_moe.train(root / "data", max_iters=45, backbone=vit, work_dir=root / "run")
    return root


@pytest.fixture(scope="session")
def folded(tmp_path_factory, vit):
    """The same for data without a split, which gets fold experts."""
    root = tmp_path_factory.mktemp("folded")
    block_folder(root / "data", all=8)
    with pytest.MonkeyPatch.context() as patch:
        plan_as_on("cpu", patch)
        patch.setattr(speed, "_measure", lambda *_: speed.Speed(0.5, 0.6, 0.1, 1, 384))
        mmseg_moe.train(root / "data", max_iters=25, minutes=1, backbone=vit, work_dir=root / "run")
    return root
