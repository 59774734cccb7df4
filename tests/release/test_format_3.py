"""What release bf41401 wrote and predicted. The archive must never be remade.

It is a project folder that has since moved. ``folds`` has fold experts and ``crossed`` is
cross-validated, both from `train data`. ``two`` is from `train data more`, ``next`` from
`suggest folds photos` with one of its two files saved again, ``uncorrected`` from
`train data next`, and ``published`` from `publish folds`.
"""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import cli

import mmseg_moe
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.evaluation.comparison import summary_rows


@pytest.fixture(autouse=True)
def project():
    shutil.unpack_archive(Path(__file__).with_name("format3.tar.gz"), filter="tar")


def stored_score(run):
    return json.loads(Path(run, "metrics.json").read_text())["mIoU"]


@pytest.mark.parametrize("model", ["folds", "crossed", "two", "published"])
def test_stored_models_predict_as_they_did(model):
    labels = mmseg_moe.load_model(model, device="cpu", exact=True)("photos/p0.png")
    expected = Image.open(f"expected/{model.replace('published', 'folds')}.png")
    assert (labels == np.asarray(expected)).mean() > 0.999


@pytest.mark.parametrize(("run", "steps"), [("folds", 40), ("crossed", 30), ("two", 40)])
def test_a_stored_run_resumes_and_still_scores_every_image(run, steps):
    result = mmseg_moe.train(work_dir=run, resume=True, max_iters=steps + 2)
    optimizer = read_checkpoint(f"{run}/iter_{steps + 2}.pth").content["optimizer"]
    counts = {int(state["step"]) for state in optimizer["state"].values() if "step" in state}
    assert max(counts) == steps + 2
    assert result.score.count == 8
    assert result.scores["mIoU"] > (10 if run == "crossed" else 95)


@pytest.mark.parametrize("model", ["folds", "published"])
def test_stored_fold_experts_score_as_they_did(model):
    assert mmseg_moe.test("data", model)["mIoU"] == pytest.approx(stored_score("folds"), abs=0.2)


def test_a_stored_cross_validated_model_is_not_scored_on_its_own_images():
    assert math.isnan(mmseg_moe.test("data", "crossed")["mIoU"])


def test_stored_runs_are_compared_and_published_with_their_scores():
    rows = summary_rows(mmseg_moe.compare(["folds", "two"]).variants)
    assert rows[1]["difference"] == pytest.approx(stored_score("two") - stored_score("folds"))
    assert cli("publish crossed --out card") == 0
    assert f"mIoU {stored_score('crossed'):.2f}" in Path("card/README.md").read_text()


def test_of_stored_suggestions_only_the_saved_one_trains():
    first, further = mmseg_moe.check("data", "next")["train"]
    assert (len(first.samples), len(further.samples)) == (8, 1)


def test_a_run_that_trained_on_an_uncorrected_suggestion_resumes_without_a_score():
    result = mmseg_moe.train(work_dir="uncorrected", resume=True, max_iters=22)
    assert result.model.name.endswith("iter_22.pth")
    assert math.isnan(result.scores["mIoU"])
