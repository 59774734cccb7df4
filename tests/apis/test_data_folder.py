"""`train DATA`, and what can be done with its result."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import block_folder, blocks, cli, save

from mmseg_moe import load_model
from mmseg_moe.checkpoint import read_checkpoint

COLOURS = ("background", "red", "green", "blue", "yellow")


def test_it_learns_and_test_gives_the_same_score(planned, capsys):
    scores = read_checkpoint(planned / "run").meta["scores"]
    assert scores["mIoU"] > 80
    assert cli("test --work-dir scored", planned / "data", planned / "run") == 0
    said = capsys.readouterr().out
    assert "the validation split (3 images)" in said and f"mIoU: {scores['mIoU']:.2f}" in said
    assert f">mIoU {scores['mIoU']:.2f}<" in Path("scored/report.html").read_text()


def test_test_takes_the_test_split_by_name_and_leaves_out_what_was_trained_on(planned, capsys):
    block_folder("other", ("background", "green", "red"), train=1, val=1, test=4)
    for mask in Path("other/masks").rglob("*.png"):
        save(mask, np.array([0, 2, 1], np.uint8)[np.asarray(Image.open(mask))])
    save("other/images/test/seen.png", blocks([0, 5])[0])
    save("other/masks/test/seen.png", blocks([0, 5])[1])
    assert cli("test other --tta", planned / "run") == 0
    said = capsys.readouterr().out
    assert "the test split (4 images)" in said and "seen.png" in said
    assert float(re.search(r"mIoU: (\S+)", said)[1]) > 70


def test_a_model_remembers_its_mask_values_and_what_its_ancestor_saw(planned, capsys):
    for mask in (block_folder(train=3, val=1) / "masks").rglob("*.png"):
        save(mask, np.array([0, 2, 1], np.uint8)[np.asarray(Image.open(mask))])
    line = "train data --mask-values 0,2,1 --max-iters 45 --work-dir run --fine-tune"
    assert cli(line, planned / "run") == cli("publish run --out model") == 0
    assert len({image.digest for image in load_model("model").provenance.images}) == 10
    capsys.readouterr()
    assert cli("test data model") == 0
    score = read_checkpoint("run").meta["scores"]["mIoU"]
    assert score > 60 and f"mIoU: {score:.2f}" in capsys.readouterr().out


def test_predictions_that_would_pass_on_the_scored_images_are_left_out(planned, capsys):
    shutil.copytree(planned / "data", "data")
    shutil.rmtree("data/masks/val")
    assert cli("test --out data/masks/val", planned / "data", planned / "run") == 0
    assert cli("check data") == 0
    assert "3 image(s) are left out, since they are uncorrected" in capsys.readouterr().out
    for kind, pixels in zip(("images", "masks"), blocks(50), strict=True):
        save(f"data/{kind}/val/new.png", pixels)
    assert cli("check data") == 0  # the labeller has not seen this split, so now they train
    assert "3 label(s) are model-labelled" in capsys.readouterr().out


def test_resuming_keeps_the_plan_even_after_a_move(planned, capsys):
    shutil.copytree(planned, "moved")
    assert cli("train moved/data --work-dir moved/run --resume --minutes 3") == 1
    assert "--minutes cannot change" in capsys.readouterr().err
    assert cli("train --work-dir moved/run --resume --max-iters 47") == 0
    assert read_checkpoint("moved/run/iter_47.pth").meta["history"]["loss"][0][0] == 1


def test_names_stay_text_in_the_report():
    names = ("<script>alert(1)</script>", '"><img src=x>', "{{ 7 * 7 }}")
    block_folder(classes=names, train=3, val=1)
    for kind in ("images", "masks"):
        Path(f"data/{kind}/val/val0.png").rename(f"data/{kind}/val/<i>&.png")
    assert cli("train data --backbone tiny --max-iters 2") == 0
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("work_dirs/data/report.html").read_text())
    assert {*names, "<i>&.png"} <= set(texts) and not {"script", "i", "link"} & {
        tag for tag, _ in tags
    }
    assert all(
        dict(attributes)["src"].startswith("data:") for tag, attributes in tags if tag == "img"
    )


def only(root, classes, *names):
    """Images of ``classes`` colours, in which only ``names`` are labelled."""
    table = np.array([names.index(name) + 1 if name in names else 0 for name in COLOURS], np.uint8)
    for mask in (block_folder(root, COLOURS[:classes]) / "masks").rglob("*.png"):
        save(mask, table[np.asarray(Image.open(mask))])
    Path(root, "classes.txt").write_text("\n".join(["background", *names]))
    return root


def test_extend_twice_with_only_the_new_classes_labelled(planned):
    assert (
        cli("extend --max-iters 45 --work-dir four", planned / "run", only("blue", 4, "blue")) == 0
    )
    assert (
        cli("extend --max-iters 45 --work-dir five four", only("yellow", 5, "yellow", "red")) == 0
    )
    model, (image, labels) = load_model("five"), blocks(77, classes=5)
    assert model.classes == list(COLOURS) and (model(image) == labels).mean() > 0.85
    old, new = (read_checkpoint(name).state for name in (planned / "run", "five"))
    assert all(
        torch.equal(t, new[key.replace("decode_head.", "decode_head.base.base.")])
        for key, t in old.items()
    )
    assert (
        cli("publish five --out model")
        == cli("predict model blue/images/val/val0.png --explain --out out")
        == 0
    )


def test_extend_takes_any_segmenter_of_ours(trained, capsys):
    assert (
        cli("extend --max-iters 100 --work-dir grown", trained.work_dir, only("blue", 4, "blue"))
        == 0
    )
    (image, labels), old = blocks(5, classes=4), load_model(trained.work_dir)
    assert ((load_model("grown")(image) == 5) == (labels == 3)).mean() > 0.8
    Path("blue/classes.txt").write_text(f"background\n{old.classes[1]}")
    assert cli("extend --work-dir again", trained.work_dir, "blue") == 1
    assert "must label a class that the model lacks" in capsys.readouterr().err


def test_distill_never_shows_the_student_a_validation_image(planned):
    for seed in range(6):
        save(f"photos/{seed}.jpg", blocks([9, seed])[0])
    save("photos/leak.jpg", Image.fromarray(blocks([1, 0])[0][:, ::-1]).resize((112, 112)))
    line = "distill --backbone tiny --max-iters 60 --work-dir student"
    assert cli(line, planned / "run", planned / "data", "photos", planned / "data/images") == 0
    labelled = sorted(Path("student/model_labelled/masks").iterdir())
    assert [path.name[0] for path in labelled] == list("012345")
    assert (np.asarray(Image.open(labelled[0])) == blocks([9, 0])[1]).mean() > 0.85
    student, teacher = (load_model(run).provenance for run in ("student", planned / "run"))
    assert len(student.trained_on) == 10 + 6
    assert teacher.as_parent().images <= student.images
    assert read_checkpoint("student").meta["scores"]["aAcc"] > 80


@pytest.mark.parametrize("gate", ["prediction", "None"])
def test_a_mixture_trains_resumes_explains_and_publishes(gate):
    Path("tiny.py").write_text(
        '_base_ = "./my.py"\n'
        "model = _base_.model\n"
        "model.backbone.backbones[0].update(arch=dict(width=16, depth=4, heads=2), init_cfg=None)\n"
        "model.backbone.backbones[1].update(base_channels=16, init_cfg=None)\n"
        "model.decode_head.experts.dinov2.in_channels = [32, 64]\n"
        "model.decode_head.experts.resnet.in_channels = [16, 32, 64]\n"
    )
    assert cli("init --backbone mixture --out my.py", block_folder()) == 0
    assert cli(f"train tiny.py --max-iters 20 --cfg-options model.decode_head.gate={gate}") == 0
    assert (
        cli("train tiny.py --resume --max-iters 24")
        == cli("publish work_dirs/tiny --out model")
        == 0
    )
    model, (image, labels) = load_model("model"), blocks(77)
    assert (model(image) == labels).mean() > 0.8 and model.explain(image).width == 1200
