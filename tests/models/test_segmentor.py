import copy
import random

import pytest
import torch
from mmseg.models import SegTTAModel
from mmseg.structures import SegDataSample
from support import build_segmentor, head_config, labelled, total

from mmseg_moe.models import LeanTTAModel

STOCK_HEAD = dict(
    type="FCNHead", in_channels=16, in_index=2, channels=8, num_classes=5, dropout_ratio=0
)


def twins(head, **options):
    stock = build_segmentor(head, "EncoderDecoder", **options)
    lean = build_segmentor(head, keep_logits=False, **options)
    lean.load_state_dict(stock.state_dict())
    return stock, lean


@pytest.mark.parametrize(
    "changes",
    [
        {},
        dict(loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True, loss_weight=0.4)),
        dict(sampler=dict(type="OHEMPixelSampler", thresh=0.2, min_kept=50)),
    ],
)
def test_stock_heads_get_the_same_losses_and_gradients(changes):
    models = twins(
        {**STOCK_HEAD, **changes}, auxiliary_head=[{**STOCK_HEAD, "in_channels": 32, "in_index": 3}]
    )
    images, samples = torch.randn(2, 3, 37, 45), labelled()[1]
    theirs, ours = (model(images, samples, mode="loss") for model in models)
    assert {k: v.item() for k, v in ours.items()} == pytest.approx(
        {k: v.item() for k, v in theirs.items()}, rel=1e-4
    )
    gradients = [
        torch.autograd.grad(total(losses), list(model.parameters()))
        for losses, model in zip((theirs, ours), models, strict=True)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("seed", range(16))
def test_lean_prediction_equals_mmsegs(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr("mmseg_moe.ops.banded_logits.BAND_ELEMENTS", rng.choice([1, 2000, 10**7]))
    binary = dict(num_classes=2, out_channels=1, threshold=0.45) if seed % 5 == 0 else {}
    head = head_config("plus", align_corners=seed % 3 == 0, **binary)
    slide = dict(mode="slide", crop_size=(rng.randint(20, 60), 32), stride=(rng.randint(9, 20), 25))
    stock, lean = twins(head, test_cfg=slide if seed % 2 else dict(mode="whole"))
    size = rng.randint(12, 70), rng.randint(12, 70)
    meta = dict(
        img_shape=size,
        ori_shape=(rng.randint(1, 150), rng.randint(1, 150)),
        img_padding_size=(0, rng.randint(0, 5), 0, rng.randint(0, 5)),
        flip=seed % 4 > 1,
        flip_direction=rng.choice(["horizontal", "vertical"]),
    )
    image = torch.randn(1, 3, *size)
    (theirs,), (ours,) = (
        m.eval().predict(image, [SegDataSample(metainfo=meta)]) for m in (stock, lean)
    )
    rows = lean.logit_rows(image[0], meta)
    logits = rows.read(0, rows.height).permute(2, 0, 1)
    torch.testing.assert_close(
        logits.sigmoid() if binary else logits, theirs.seg_logits.data, atol=1e-4, rtol=1e-4
    )
    assert (ours.pred_sem_seg.data != theirs.pred_sem_seg.data).sum() <= 1  # a tie
    assert "seg_logits" not in ours


@torch.no_grad()
def test_large_inputs_take_windows_on_both_paths():
    windows = dict(crop_size=(32, 32), stride=(24, 24))
    stock = build_segmentor(
        head_config("moe"), "EncoderDecoder", test_cfg=dict(mode="slide", **windows)
    )
    lean = build_segmentor(
        head_config("moe"), test_cfg=dict(slide_above=3000, blend=False, **windows)
    )
    lean.load_state_dict(stock.state_dict())
    image = torch.randn(1, 3, 60, 60)
    theirs, ours = (model.eval().predict(image)[0].seg_logits.data for model in (stock, lean))
    rows = lean.logit_rows(image[0], dict(ori_shape=(60, 60)))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(rows.read(0, 60).permute(2, 0, 1), theirs)


def views():
    sizes, flips = [(24, 32), (48, 64), (48, 64)], [False, False, True]
    meta = dict(ori_shape=(48, 64), img_path="a.png", flip_direction="horizontal")
    return dict(
        inputs=[[torch.randn(3, *size)] for size in sizes],
        data_samples=[
            [SegDataSample(metainfo=dict(meta, img_shape=size, flip=flip))]
            for size, flip in zip(sizes, flips, strict=True)
        ],
    )


@torch.no_grad()
@pytest.mark.parametrize("name", ["moe", "ahfa", "mediated"])
def test_tta_equals_mmsegs(name):
    (stock, lean), data = twins(head_config(name)), views()
    (theirs,) = SegTTAModel(stock).eval().test_step(copy.deepcopy(data))
    (ours,) = LeanTTAModel(lean).eval().test_step(data)
    assert torch.equal(ours.pred_sem_seg.data, theirs.pred_sem_seg.data)


@torch.no_grad()
def test_binary_tta_averages_probabilities():
    (stock, lean), data = twins(head_config("moe", num_classes=2, out_channels=1)), views()
    pairs = zip(*copy.deepcopy(data).values(), strict=True)
    mean = (
        sum(
            stock.eval().test_step(dict(inputs=x, data_samples=s))[0].seg_logits.data
            for x, s in pairs
        )
        / 3
    )
    lean.decode_head.threshold = float(mean.min() + mean.max()) / 2
    (ours,) = LeanTTAModel(lean).eval().test_step(data)
    assert torch.equal(ours.pred_sem_seg.data.bool(), mean > lean.decode_head.threshold)
