from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import noise, save

from mmseg_moe import load_model
from mmseg_moe_entry import main


@pytest.fixture
def predict(trained):
    return lambda *arguments: main(["predict", trained.work_dir, *arguments])


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*"))


def test_a_folder_with_one_bad_file(predict, trained, capsys):
    sizes = {
        "a.jpg": (30, 40),
        "a.png": (1, 1),
        "b.JPG": (9, 70),
        "b.jpg": (8, 8),
        "sub/c.v1.bmp": (20, 20),
    }
    for name, size in sizes.items():
        save(f"in/{name}", noise(*size))
    Path("in/broken.jpg").write_text("not an image")
    assert predict("in", "--out", "out") == 1
    assert "broken.jpg" in capsys.readouterr().err
    outputs = ["a.jpg.png", "a.png.png", "b.JPG~1.png", "b.jpg~2.png", "sub/c.v1.png"]
    assert files("out/masks") == outputs and len(files("out/overlays")) == 5
    model = load_model(trained.work_dir)
    for source, output in zip(sizes, outputs, strict=True):
        np.testing.assert_array_equal(Image.open(f"out/masks/{output}"), model(f"in/{source}"))


def test_the_same_name_in_two_inputs(predict):
    save("a/0.png", noise())
    save("b/0.png", noise())
    assert predict("a/0.png", "b", "a", "--out", "out") == 0
    assert files("out/masks") == ["a/0.png", "b/0.png"]


def test_inputs_and_ground_truth_are_never_overwritten(predict):
    save("data/images/x.jpg", noise())
    truth = save("data/masks/x.png", noise()).read_bytes()
    assert predict("data/images", "--out", "data") == 1
    assert predict("data/masks", "--out", "data") == 1
    assert Path("data/masks/x.png").read_bytes() == truth


def test_a_second_run_into_the_input_folder_skips_its_own_outputs(predict):
    save("in/x.png", noise())
    assert predict("in", "--out", "in") == predict("in", "--out", "in") == 0
    assert files("in") == ["masks/x.png", "overlays/x.jpg", "results.csv", "x.png"]


def test_test_saves_every_image_under_its_relative_name(trained):
    for folder in "ab":
        save(f"data/images/val/{folder}/0.jpg", noise())
        save(f"data/masks/val/{folder}/0.png", noise()[..., 0] % 5)
    trained.dump("config.py")
    options = ["--data-root", "data", "--out", "labels", "--show-dir", "shown"]
    assert main(["test", "config.py", trained.work_dir, *options]) == 0
    assert files("labels") == ["a/0.png", "b/0.png"] and files("shown") == ["a/0.jpg", "b/0.jpg"]


def test_the_demo_ends_with_a_report_and_a_picture_in_few_lines(capsys):
    assert main(["demo", "--max-iters", "4", "--work-dir", "demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 30 and "Next       mmseg-moe predict demo PHOTOS --out out" in lines
    assert "Worst images" in Path("demo/report.html").read_text()
    assert Image.open("demo/pictures/explain/0000.png").width == 1200
