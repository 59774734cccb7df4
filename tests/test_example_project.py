"""The example project, run from outside the package, as its README says."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import REPO, TINY_VIT, run, tiny_voc

pytestmark = pytest.mark.slow


def test_a_gate_is_compared_published_and_loaded_elsewhere(monkeypatch):
    shutil.copytree(REPO / "projects", "projects")
    Path("configs").symlink_to(REPO / "configs")
    tiny_voc("voc")
    example = "projects/confidence_gate/configs/confidence_voc.py"
    Path("small.py").write_text(
        f"_base_ = {example!r}\n"
        f"model = dict(backbone=dict(arch={TINY_VIT}, out_indices=(3,)))\n"
        "model['decode_head'] = dict(in_channels=16, channels=4)\n"
    )
    ours = [sys.executable, "-m", "mmseg_moe"]
    project = str(Path.cwd())
    options = ["--seeds", 2, "--max-iters", 4, "--data-root", "voc", "--work-dir", "ablation"]
    run(*ours, "compare", "small.py", *options, "--out", "table.md", PYTHONPATH=project)
    assert "| small |" in Path("table.md").read_text()
    run(
        *ours,
        "publish",
        "ablation/small/seed_0",
        "--config",
        "small.py",
        "--out",
        "elsewhere/model",
        PYTHONPATH=project,
    )

    monkeypatch.chdir("elsewhere")
    predict = [*ours, "predict", "model", "../voc/JPEGImages/e.jpg", "--out", "out", "--explain"]
    assert "--config" in run(*predict, check=False, PYTHONPATH=project).stderr
    run(*predict, "--config", "model/config.py", PYTHONPATH=project)
    assert np.asarray(Image.open("out/masks/e.png")).shape == (56, 56)
    assert Path("out/explain/e.png").exists()
