import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from support import blocks, cli, save

from mmseg_moe.inference.prediction import Prediction
from mmseg_moe.inference.results_table import ResultsTable


def rows():
    return list(csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines()))


def add(name):
    table = ResultsTable(Path("out"), ["a"], "new")
    table.add(name, Prediction(np.zeros((2, 2), np.uint8), np.ones((1, 1)), ""))
    table.save()


def test_a_table_of_release_3_is_carried_on():
    Path("out").mkdir()
    Path("out/results.csv").write_text("image,confidence,a_pixels,a_regions\nold.png,0.5,9,1\n")
    add("new.png")
    assert [list(row.values()) for row in rows()] == [
        ["old.png", "0.5", "9", "1", "", "not checked"],
        ["new.png", "1.0", "4", "1", "new", ""],
    ]


def test_calls_at_once_lose_no_row():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, map(str, range(24))))
    assert len(rows()) == 24


def test_other_settings_are_another_model(planned):
    for name, flags in (("a", ""), ("b", "--probabilities"), ("c", "--min-area red=9")):
        assert (
            cli(f"predict {flags} --out out", planned / "run", save(f"{name}.png", blocks(0)[0]))
            == 0
        )
    first, second, third = (row["model"] for row in rows())
    assert first == second != third
    probabilities = np.load("out/probabilities/b.npy")
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(0), Image.open("out/masks/b.png"))
