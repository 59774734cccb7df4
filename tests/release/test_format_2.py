"""What release 7bc783a wrote and predicted. The archive must never be remade.

It is a project folder that has since moved. ``run`` is from `train data`, ``grown`` from
`extend run new`, ``published`` from `publish run`, ``my.py`` from `init data`, and ``out`` from
`predict run photos --polygons labelme`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import cli

from mmseg_moe import load_model
from mmseg_moe.checkpoint import read_checkpoint


@pytest.fixture(autouse=True)
def project():
    shutil.unpack_archive(Path(__file__).with_name("format2.tar.gz"), filter="tar")
    for link in Path("grown/stand_in/images").iterdir():  # that release linked by absolute paths
        target = Path("new/images/val", link.readlink().name).resolve()
        link.unlink()
        link.symlink_to(target)


@pytest.mark.parametrize(
    ("model", "expected"), [("run", "run"), ("published", "run"), ("grown", "grown")]
)
def test_stored_models_predict_as_they_did(model, expected):
    labels = load_model(model, device="cpu", exact=True)("photos/a.png")
    assert (labels == np.asarray(Image.open(f"expected/{expected}.png"))).mean() > 0.999


@pytest.mark.parametrize(("run", "steps"), [("run", 40), ("grown", 30)])
def test_a_stored_run_resumes_with_its_optimiser(run, steps):
    assert cli(f"train --work-dir {run} --resume --max-iters {steps + 2}") == 0
    checkpoint = read_checkpoint(f"{run}/iter_{steps + 2}.pth")
    counts = {int(state["step"]) for state in checkpoint.content["optimizer"]["state"].values()}
    assert counts == {steps + 2} and read_checkpoint(run).meta["scores"]["mIoU"] > 85


def test_a_stored_run_resumes_by_its_first_command():
    assert cli("train data --minutes 1 --work-dir run --resume --max-iters 41") == 0


def test_a_stored_model_scores_as_it_did_on_the_images_that_it_did_not_see(capsys):
    assert cli("test data published") == 0
    score = read_checkpoint("published").meta["scores"]["mIoU"]
    assert f"(1 images):  aAcc: 97.39  mIoU: {score:.2f}" in capsys.readouterr().out


def test_a_stored_config_trains_on_its_own_split(capsys):
    assert cli("train my.py --max-iters 2") == 0
    assert "7 images for training, 1 for validation" in capsys.readouterr().out


def test_stored_predictions_are_still_known_as_ours():
    assert cli("predict grown photos --out out --polygons labelme") == 0
    assert np.asarray(Image.open("out/masks/a.png")).max() == 3
    Path("out/labelme/b.json").write_text(Path("out/labelme/b.json").read_text() + " ")
    assert cli("predict run photos --out out --polygons labelme") == 1
