"""The benchmarks take hours, so only their plumbing runs here."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from support import REPO, block_folder, blocks

SCRIPTS = [path.stem for path in REPO.glob("benchmarks/*.py") if "parse_args" in path.read_text()]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(REPO)


@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_each_imports_and_explains_itself(name, monkeypatch, capsys):
    module = importlib.import_module(f"benchmarks.{name}")
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit):
        module.main()
    assert module.__doc__.split()[0] in capsys.readouterr().out


def test_their_scoring_agrees_with_the_runs_own(planned):
    from benchmarks.runs import confusion, mean_iou
    from mmseg_moe.checkpoint import read_checkpoint

    score = mean_iou(confusion(planned / "run", planned / "data"))
    assert score == pytest.approx(read_checkpoint(planned / "run").meta["scores"]["mIoU"], abs=1)


def test_a_copy_with_one_class_labelled():
    from PIL import Image

    from benchmarks.data_sets import with_only

    folder = with_only(block_folder(), ["green"], Path("only"))
    labels = np.asarray(Image.open(folder / "masks/train/train0.png"))
    np.testing.assert_array_equal(labels, blocks([0, 0])[1] == 2)
