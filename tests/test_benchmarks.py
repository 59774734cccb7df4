"""The benchmarks take hours, so only their plumbing runs here."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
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


def test_the_study_keeps_new_images_apart():
    from benchmarks.data_sets import labelled_and_new

    block_folder("data/clothes")
    known, new = labelled_and_new("clothes", Path("data"), Path("work"))
    assert [len(list(folder.glob("images/*"))) for folder in (known, new)] == [10, 3]
    np.testing.assert_array_equal(Image.open(new / "masks/val0.png"), blocks([1, 0])[1])
