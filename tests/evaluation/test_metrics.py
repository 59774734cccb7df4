import numpy as np
import pytest
import torch
from mmseg.evaluation import IoUMetric
from mmseg.registry import DATASETS
from PIL import Image
from support import real_data

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.engine.hooks.extra_outputs import ExpertReport
from mmseg_moe.evaluation import SceneParsingMetric
from mmseg_moe.evaluation.pixel_counts import count_pixels
from mmseg_moe.layers import Explanation
from mmseg_moe.utils.errors import InputError


def sample(prediction, label, path="a.png"):
    return dict(
        pred_sem_seg=dict(data=torch.as_tensor(prediction)[None]),
        gt_sem_seg=dict(data=torch.as_tensor(label)[None]),
        img_path=path,
    )


def score(metric, samples, classes):
    metric.dataset_meta = dict(classes=[str(index) for index in range(classes)])
    metric.process({}, samples)
    return metric.evaluate(len(samples))


def test_by_hand():
    # Class 0: 3 of 4 found, IoU 3/5. Class 1: 1 of 2 found, IoU 1/3. Class 2 never occurs.
    result = score(
        SceneParsingMetric(), [sample([[0, 0, 0, 1, 1, 0, 2]], [[0, 0, 0, 0, 1, 1, 255]])], 3
    )
    assert result == dict(aAcc=66.67, mIoU=46.67, mAcc=62.5, fwIoU=51.11, score=56.67)


def test_agrees_with_iou_metric_on_its_other_measures():
    samples = [sample(*torch.randint(6, (2, 20, 30))) for _ in range(3)]
    options = dict(iou_metrics=["mIoU", "mDice", "mFscore"], ignore_index=5)
    for item in samples:
        item["pred_sem_seg"]["data"] %= 5
    theirs, ours = (score(kind(**options), samples, 7) for kind in (IoUMetric, SceneParsingMetric))
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.011)


@pytest.mark.parametrize(
    ("config", "root", "stock"),
    [
        ("r101_voc", "VOCdevkit/VOC2012", "PascalVOCDataset"),
        ("r101_ade20k", "ADEChallengeData2016", "ADE20KDataset"),
    ],
)
def test_agrees_with_mmseg_on_real_labels(config, root, stock):
    config = load_config(f"moe_spnet/{config}", data_root=real_data(root)).val_dataloader.dataset
    ours = DATASETS.build(
        {**config, "pipeline": [dict(type="LoadSceneImage"), dict(type="LoadSceneMask")]}
    )
    theirs = DATASETS.build({**config, "type": stock, "pipeline": [dict(type="LoadAnnotations")]})
    classes, samples = len(ours.metainfo["classes"]), []
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(mine["gt_seg_map"], other["gt_seg_map"])
        label = torch.from_numpy(mine["gt_seg_map"]).long()
        samples.append(sample(label.roll((9, 14), (0, 1)) % classes, label))
    expected, got = (score(kind(), samples, classes) for kind in (IoUMetric, SceneParsingMetric))
    assert {key: got[key] for key in expected} == pytest.approx(expected, abs=0.011)


def test_counts_stay_exact_past_float32():
    label = torch.zeros(2**24 + 3, dtype=torch.uint8)
    assert count_pixels(label, label, 2, 255)[:, 0].tolist() == [2**24 + 3] * 3


def test_a_stray_label_names_the_file():
    with pytest.raises(InputError, match="a.png: the label 11 "):
        score(SceneParsingMetric(), [sample([[0]], [[11]])], 11)


def test_outputs_never_overwrite_each_other():
    samples = [sample([[1]], [[0]], f"images/{name}/0.jpg") for name in "ab"]
    score(SceneParsingMetric(output_dir="out"), samples[:1], 2)
    assert np.asarray(Image.open("out/0.png")).item() == 1
    with pytest.raises(InputError, match="would both be saved"):
        score(SceneParsingMetric(output_dir="out"), samples, 2)


def test_expert_report_by_hand():
    says_a = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 1, 2)
    weight = torch.tensor([[[[0.9, 0.7]]]])
    report = ExpertReport(["a", "b"], 255, False)
    report.add(
        Explanation(says_a, [says_a, 1 - says_a], [weight, 1 - weight], ["x", "y"]),
        torch.tensor([[0, 1]]),
    )
    assert report.result() == dict(
        mIoU={"all together": 25, "x": 25, "y": 25, "oracle": 100},
        weights=dict(x=dict(a=0.9, b=0.7), y=dict(a=0.1, b=0.3)),
    )
