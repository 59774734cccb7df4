"""What every head must do."""

import pytest
import torch
import torch.nn.functional as F
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import MODELS
from support import HEADS, build_head, build_segmentor, features, head_config, labelled, total

from mmseg_moe.models import ExplainableHead

every_head = pytest.mark.parametrize("name", HEADS)
every_class = pytest.mark.parametrize("name", ["moe", "ahfa", "plus", "mediated"])
modern_torch = pytest.mark.skipif(torch.__version__ < "2.6", reason="needs a recent torch.export")


def assert_trains(module, losses):
    """DDP needs a gradient for every parameter."""
    total(losses).backward()
    assert total(losses).isfinite() and total(losses) > 0
    assert not [
        name
        for name, p in module.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())
    ]


def test_the_contract_covers_every_registered_head():
    ours = {
        name
        for name, kind in MODELS.module_dict.items()
        if isinstance(kind, type) and issubclass(kind, ExplainableHead)
    }
    assert ours == {config["type"] for config in HEADS.values()}


@every_head
@pytest.mark.parametrize("size", [(1, 1), (37, 45), (64, 9)])
def test_any_size_with_a_batch_of_one(name, size):
    head, inputs = build_head(name), features(1, *size)
    assert_trains(head, head.loss(inputs, labelled(1, *size)[1], None))
    result = head.eval().explain(inputs)
    torch.testing.assert_close(result.logits, head(inputs))
    for _, prediction, weight in result.parts():
        assert prediction.shape[:2] == (1, 5) and weight.shape == (1, 1, *prediction.shape[2:])
        assert weight.min() >= 0 and weight.max() <= 1


@every_class
def test_a_batch_of_one_with_sync_batch_norm(name):
    head = build_head(name, norm_cfg=dict(type="SyncBN"))
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in head.modules())
    head = revert_sync_batchnorm(head)
    assert_trains(head, head.loss(features(1), labelled(1)[1], None))


@every_class
@pytest.mark.parametrize("sampler", [None, dict(thresh=0.5), dict()])
def test_other_losses_and_samplers(name, sampler):
    losses = [
        dict(type="CrossEntropyLoss"),
        dict(type="UpsampleCrossEntropyLoss", loss_name="loss_fused"),
    ]
    if sampler is None:
        losses.append(dict(type="LovaszLoss", reduction="none"))
    else:
        sampler = dict(type="OHEMPixelSampler", min_kept=100, **sampler)
    if name != "mediated":
        losses.append(dict(type="MixtureOfExpertsLoss"))
    head = build_head(name, loss_decode=losses, sampler=sampler)
    result = head.loss(features(), labelled()[1], None)
    assert {"loss_ce", "loss_fused", "loss_expert0", "loss_expert1", "acc_seg"} <= set(result)
    assert_trains(head, result)


@every_class
@pytest.mark.parametrize(
    "loss",
    [
        dict(type="UpsampleCrossEntropyLoss"),
        dict(type="CrossEntropyLoss", use_sigmoid=True, avg_non_ignore=True),
    ],
)
def test_binary(name, loss):
    head = build_head(name, num_classes=2, out_channels=1, threshold=0.5, loss_decode=loss)
    inputs, (labels, samples) = features(), labelled(classes=2)
    logits = head(inputs)
    full, known = F.interpolate(logits, labels.shape[1:], mode="bilinear")[:, 0], labels != 255
    result = head.loss_by_feat(logits, samples)
    expected = F.binary_cross_entropy_with_logits(full[known], labels[known].float())
    assert logits.shape[1] == 1 and head.threshold == 0.5
    torch.testing.assert_close(result["loss_ce"], expected)
    assert float(result["acc_seg"]) == pytest.approx(
        100 * float(((full > 0) == labels)[known].float().mean()), abs=0.1
    )
    assert_trains(head, head.loss(inputs, samples, None))


@every_class
def test_autocast(name):
    head, inputs, samples = build_head(name), features(), labelled()[1]
    expected = total(head.loss(inputs, samples, None))
    with torch.autocast("cpu", torch.bfloat16):
        losses = head.loss(inputs, samples, None)
        assert head(inputs).isfinite().all()
    assert total(losses).item() == pytest.approx(expected.item(), rel=0.03)
    assert_trains(head, losses)


@every_class
def test_an_all_void_batch(name):
    labels, samples = labelled()
    labels.fill_(255)
    assert total(build_head(name).loss(features(), samples, None)) == 0


@every_class
def test_in_a_stock_segmentor_as_main_and_auxiliary_head(name):
    slide = dict(mode="slide", crop_size=(32, 32), stride=(32, 32))
    model = build_segmentor(
        head_config(name), "EncoderDecoder", auxiliary_head=head_config("ahfa"), test_cfg=slide
    )
    images = torch.randn(2, 3, 64, 64)
    assert_trains(model, model(images, labelled(2, 64, 64)[1], mode="loss"))
    logits = model.eval()(images, mode="predict")[1].seg_logits.data
    corner = F.interpolate(model(images[1:, :, 32:, :32], mode="tensor"), (32, 32), mode="bilinear")
    torch.testing.assert_close(logits[:, 32:, :32], corner[0], atol=1e-4, rtol=1e-4)


@every_head
def test_save_and_load(name):
    head, twin, inputs = build_head(name).eval(), build_head(name).eval(), features()
    twin.load_state_dict(head.state_dict())
    assert torch.equal(head(inputs), twin(inputs))


@modern_torch
@every_class
def test_compile_and_export(name):
    head, inputs = build_head(name).eval(), features()
    torch.compiler.reset()
    torch.testing.assert_close(
        torch.compile(head, fullgraph=True, backend="aot_eager")(inputs), head(inputs)
    )
    torch.testing.assert_close(torch.export.export(head, (inputs,)).module()(inputs), head(inputs))


@pytest.mark.parametrize(
    ("name", "neutral"), [("moe", dict(gate=None)), ("ahfa", dict(adaptive=False))]
)
def test_a_new_gate_gives_the_baseline(name, neutral):
    baseline, head = build_head(name, **neutral), MODELS.build(head_config(name))
    head.init_weights()
    assert not head.load_state_dict(baseline.state_dict(), strict=False).unexpected_keys
    inputs = features()
    assert torch.equal(head(inputs), baseline(inputs))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("moe", dict(gate="softmax"), "gate must be one of"),
        ("moe", dict(dilations=()), "dilations"),
        ("ahfa", dict(in_channels=[8], in_index=[1]), "two or more"),
        ("ahfa", dict(in_channels=[32, 8], in_index=[3, 1]), "fine to coarse"),
        (
            "ahfa",
            dict(loss_decode=dict(type="MixtureOfExpertsLoss", mode="competitive")),
            "sum to one",
        ),
        ("mediated", dict(groups=dict(a=[0, 1], b=[2, 3])), r"no superclass: \[4\]"),
    ],
)
def test_bad_arguments(name, changes, message):
    with pytest.raises(ValueError, match=message):
        build_head(name, **changes)(features())
