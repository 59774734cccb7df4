"""One score, which every place shows alike, and which is withheld where it would flatter."""

import json
import math
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import block_folder, blocks, cli, plan_as_on, save

import mmseg_moe
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.evaluation.comparison import summary_rows
from mmseg_moe.models import LeanEncoderDecoder
from mmseg_moe.utils.errors import Stopped

QUICK = dict(max_iters=4, minutes=0.1)


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_every_place_shows_the_runs_figure_and_interval(planned, capsys):
    stored = metrics(planned / "run")
    figure = f"{stored['mIoU']:.2f}"
    assert cli("publish --out model", planned / "run") == 0
    card = Path("model/README.md").read_text()
    assert f"mIoU {figure}" in card
    assert "{} to {}".format(*stored["interval"]) in card
    assert "also chose the checkpoint" in card
    assert f">mIoU {figure}<" in (planned / "run/report.html").read_text()
    assert "val0" not in json.dumps(read_checkpoint("model").meta)


def test_a_model_that_has_seen_every_image_has_no_headline_anywhere(planned, capsys):
    shutil.copytree(planned / "data", "data", ignore=shutil.ignore_patterns("val"))
    shutil.copytree(planned / "run", "run")
    scores = mmseg_moe.test("data", "run", work_dir="seen")
    assert math.isnan(scores["mIoU"])
    assert scores["flattered_mIoU"] > 80
    assert "no honest score" in capsys.readouterr().out
    assert (metrics("seen")["mIoU"], metrics("seen")["images"]) == (None, {})
    assert "There is no score" in Path("seen/report.html").read_text()

    mmseg_moe.test("data", "run", work_dir="run")  # which must not replace the run's own score
    rows = summary_rows(mmseg_moe.compare(["run", "seen"]).variants)
    assert [row["mIoU"] for row in rows] == [metrics(planned / "run")["mIoU"], None]
    assert "flatters" in Path("comparison.csv").read_text("utf-8-sig")


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(vit, monkeypatch):
    plan_as_on("cpu", monkeypatch)
    whole = mmseg_moe.train(block_folder(all=6), backbone=vit, work_dir="whole", **QUICK)

    def interrupting(model, *args, real=LeanEncoderDecoder.loss):
        signal.raise_signal(signal.SIGTERM)
        return real(model, *args)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(LeanEncoderDecoder, "loss", interrupting)
        mmseg_moe.train("data", backbone=vit, work_dir="broken", **QUICK)
    broken = mmseg_moe.train(work_dir="broken", resume=True)
    assert broken.score.count == 6
    assert broken.scores == whole.scores
    torch.testing.assert_close(*(read_checkpoint(run).state for run in ("whole", "broken")))


def test_a_fine_tune_keeps_its_parents_folds_and_the_gain_is_paired(folded, monkeypatch):
    plan_as_on("cpu", monkeypatch)
    tuned = mmseg_moe.train(folded / "data", fine_tune=folded / "run", seed=7, **QUICK)
    assert (tuned.score.count, tuned.score.caveats) == (8, [])
    row = summary_rows(mmseg_moe.compare([folded / "run", tuned.work_dir]).variants)[1]
    gain = tuned.scores["mIoU"] - metrics(folded / "run")["mIoU"]
    assert row["difference"] == pytest.approx(gain)
    assert row["difference low"] < gain < row["difference high"]


def test_a_corrected_label_is_scored_by_its_own_folders_values(planned):
    image, labels = blocks([1, 0])
    save("fixed/images/a.png", image)
    save("fixed/masks/a.png", 2 * np.sign(labels))
    Path("fixed/classes.txt").write_text("background\ngreen\nred")
    run = mmseg_moe.train(planned / "data", "fixed", backbone="tiny", **QUICK)
    others = sum((blocks([1, number])[1] == 1).sum() for number in (1, 2))
    assert run.score.count == 3
    assert run.score.classes["red"]["pixels"] == others + np.count_nonzero(labels)
    assert len(mmseg_moe.load_model(run.model).provenance.trained_on) == 10


def test_a_student_without_a_split_trains_on_every_label_and_leads_with_agreement(folded):
    for number in range(8):
        save(f"photos/{number}.png", blocks([9, number])[0])
    run = mmseg_moe.distill(folded / "run", folded / "data", "photos", backbone="tiny", **QUICK)
    teacher, student = (mmseg_moe.load_model(model) for model in (folded / "run", run.model))
    held = [f"photos/{name[0]}.png" for name in run.score.images]
    ours, theirs = np.stack(student(held)), np.stack(teacher(held))
    ious = [
        ((ours == k) & (theirs == k)).sum() / ((ours == k) | (theirs == k)).sum() for k in range(3)
    ]
    assert math.isnan(run.scores["mIoU"])
    assert run.scores["agreement"] == pytest.approx(100 * np.mean(ious), abs=0.5)
    assert (len(held), len(student.provenance.trained_on)) == (2, 8 + 6)


def test_an_extension_is_scored_on_its_new_class_alone(planned):
    for number in range(8):
        image, labels = blocks([5, number], classes=4)
        save(f"blue/images/{number}.png", image)
        save(f"blue/masks/{number}.png", (labels == 3).astype(np.uint8))
    run = mmseg_moe.extend(planned / "run", "blue", classes="background,blue", max_iters=12)
    numbers = [int(name[0]) for name in run.score.images]
    found = (
        np.stack(mmseg_moe.load_model(run.model)([f"blue/images/{n}.png" for n in numbers])) == 3
    )
    true = np.stack([blocks([5, number], classes=4)[1] for number in numbers]) == 3
    assert run.scores["mIoU"] == pytest.approx(
        100 * (found & true).sum() / (found | true).sum(), abs=1
    )
    assert run.scores["agreement"] == pytest.approx(100 * (~found[~true]).mean(), abs=1)


def test_a_model_without_a_record_is_scored_and_says_so(planned):
    content = read_checkpoint(planned / "run").content
    del content["meta"]["provenance"]
    torch.save(content, "other.pth")
    assert mmseg_moe.test(planned / "data", "other.pth", work_dir="scored")["mIoU"] > 80
    assert "has seen is unknown" in metrics("scored")["caveats"][0]
