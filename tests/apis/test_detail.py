"""A run finds its share, and every command then uses it."""

import json
from pathlib import Path

import numpy as np
import pytest
from mmseg.apis import inference_model, init_model
from support import block_folder, cli, plan_as_on

import mmseg_moe
from mmseg_moe import load_model
from mmseg_moe.autoconfig import speed
from mmseg_moe.engine.hooks import detail
from mmseg_moe.evaluation.score import Score

PHOTO = "data/images/all0.png"


@pytest.fixture(autouse=True)
def on_a_cpu(monkeypatch):
    plan_as_on("cpu", monkeypatch)


def train(vit, **options):
    block_folder(all=8)
    return mmseg_moe.train("data", backbone=vit, max_iters=12, work_dir="run", **options)


def score(mean, ious, errors):
    """Each image labels 100 pixels of each class, and misses ``errors`` of the first."""
    images = {
        str(n): dict(counts=dict(a=[100 - wrong, 100 - wrong, 100], b=[50, 50, 100]))
        for n, wrong in enumerate(errors)
    }
    classes = {name: dict(IoU=iou) for name, iou in zip("ab", ious, strict=True)}
    return Score(dict(mIoU=mean), classes=classes, images=images)


def test_a_share_may_cost_under_half_a_point_and_each_class_its_noise():
    errors = [10, 30, 10, 30]
    full = score(65, (80, 50), errors)
    assert full.class_noise() == pytest.approx(dict(a=2 * np.std(errors) / 2, b=0))
    assert detail.is_as_good(full, score(64.6, (72, 49.2), errors))
    assert not detail.is_as_good(full, score(64.5, (80, 50), errors))
    assert not detail.is_as_good(full, score(65, (69, 61), errors))
    assert not detail.is_as_good(full, score(65, (82, 48), errors))


@pytest.mark.parametrize("tunes", [False, True], ids=["fold experts", "cross-validation"])
def test_the_share_is_stored_and_the_headline_is_scored_with_it(vit, tunes, monkeypatch):
    monkeypatch.setattr(detail, "is_as_good", lambda full, routed: routed.detail >= 0.2)
    monkeypatch.setattr("mmseg_moe.autoconfig.new_model.TUNING_MINUTES", 0 if tunes else 120)
    run = train(vit, minutes=0.2)
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert run.score.detail == metrics["detail"] == load_model("run").detail == 0.2
    assert "looks closely at 20%" in run.report.read_text() and metrics["count"] == 8
    assert "never saw it" in run.scored_on
    if tunes:
        return
    assert mmseg_moe.test("data", "run", work_dir="test")["mIoU"] == pytest.approx(metrics["mIoU"])
    exact = load_model("run", exact=True)
    hosted = inference_model(init_model("run/config.py", str(run.model), "cpu"), PHOTO)
    np.testing.assert_array_equal(hosted.pred_sem_seg.data[0], exact(PHOTO))
    everywhere = load_model("run", exact=True, detail=1)
    assert not np.allclose(exact.probabilities(PHOTO), everywhere.probabilities(PHOTO))

    assert cli("publish run --out same") == cli("publish run --out other --detail 0") == 0
    assert [load_model(name).detail for name in ("same", "other")] == [0.2, 0]
    assert f"mIoU {metrics['mIoU']:.2f}" in Path("same/README.md").read_text()
    assert "has not been scored with this detail" in Path("other/README.md").read_text()
    assert cli("test data run --detail 0.5 --work-dir half") == 0
    assert json.loads(Path("half/metrics.json").read_text())["detail"] == 0.5
    assert cli("predict run --explain --out out", PHOTO) == 0

    monkeypatch.setattr(detail, "is_as_good", lambda full, routed: False)
    longer = mmseg_moe.train(work_dir="run", resume=True, max_iters=14)
    assert longer.score.detail == load_model("run").detail == 1


def test_fps_lowers_the_share_and_says_what_that_cost(vit, monkeypatch):
    monkeypatch.setattr(detail, "is_as_good", lambda full, routed: False)
    monkeypatch.setattr(detail.DetailSearchHook, "_seconds", lambda hook, share: 0.1 + share)
    run = train(vit, fps=2.5)
    assert run.score.detail == load_model("run").detail == 0.2
    assert "3.7 times as fast" in run.score.speed and "changes the score by" in run.score.speed


def test_fps_that_nothing_reaches_is_said():
    run = train("tiny", fps=99999)
    assert "short of --fps 99999" in run.score.speed and run.score.detail == 1


def test_the_plan_gives_up_area_and_then_dinov2_for_fps(monkeypatch):
    def measure(model, *_):
        is_vit = model["backbone"]["type"] == "DINOv2"
        return (
            speed.Speed(0.1, 0.2, 0.01, 0.04, 384) if is_vit else speed.Speed(0, 0.02, 0.02, 1, 0)
        )

    monkeypatch.setattr("mmseg_moe.autoconfig.new_model.measure_speed", measure)
    block_folder(all=4, size=392)
    plans = [mmseg_moe.init("data", f"{fps}.py", fps=fps) for fps in (2, 25, 60)]
    areas = [plan["test_pipeline"][1]["area"] for plan in plans]
    assert [plan["model"]["backbone"]["type"] for plan in plans] == ["DINOv2", "DINOv2", "ResNet"]
    assert areas[0] == 392**2 + 36 > areas[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data --fps 0", "--fps must be more than 0"),
        ("predict {planned} data --out out --detail 20", "from 0 to 1"),
        ("predict fcn-ahfa_r18_camvid data --out out --detail 0.5", "is for models on DINOv2"),
    ],
)
def test_bad_values_are_refused(line, message, planned, capsys):
    block_folder()
    assert cli(line.format(planned=planned / "run")) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()
