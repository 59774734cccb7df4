import pytest
import torch
import torch.nn.functional as F
from support import build_head, features, labelled, total


@pytest.mark.parametrize("mode", ["independent", "gated", "competitive"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_equation_6(mode, align_corners):
    losses = [
        dict(type="UpsampleCrossEntropyLoss"),
        dict(type="MixtureOfExpertsLoss", mode=mode, loss_weight=0.5),
    ]
    head = build_head("moe", loss_decode=losses, align_corners=align_corners)
    inputs, (labels, samples) = features(), labelled()
    result = head.explain(inputs)

    def up(x):
        return F.interpolate(x, labels.shape[1:], mode="bilinear", align_corners=align_corners)

    def phi(logits, weight=1):
        per_pixel = F.cross_entropy(up(logits), labels, ignore_index=255, reduction="none")
        return (weight * per_pixel).sum() / (labels != 255).sum()

    expected = {"loss_ce": phi(result.logits)}
    for index, (f, w) in enumerate(zip(result.predictions, result.weights, strict=True)):
        terms = dict(independent=phi(f), gated=phi(f * w), competitive=phi(f, up(w)[:, 0]))
        expected[f"loss_expert{index}"] = 0.5 * terms[mode]
    got = head.loss(inputs, samples, None)
    torch.testing.assert_close({name: got[name] for name in got if name != "acc_seg"}, expected)
    parameters = list(head.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(total(got), parameters),
        torch.autograd.grad(total(expected), parameters),
    )


def test_stock_cross_entropy_takes_class_weights_with_void():
    weight = [1.0, 2.0, 0.5, 3.0, 1.0]
    head = build_head("moe", loss_decode=dict(type="CrossEntropyLoss", class_weight=weight))
    inputs, (labels, samples) = features(), labelled()
    full = F.interpolate(head(inputs), labels.shape[1:], mode="bilinear")
    expected = F.cross_entropy(full, labels, torch.tensor(weight), ignore_index=255)
    torch.testing.assert_close(head.loss(inputs, samples, None)["loss_ce"], expected)


def test_expert_terms_alone_warn_that_the_gate_will_not_learn():
    with pytest.warns(UserWarning, match="no gate will learn"):
        build_head("moe", loss_decode=dict(type="MixtureOfExpertsLoss"))


@pytest.mark.parametrize(
    "loss",
    [
        dict(type="DiceLoss", use_sigmoid=False),
        dict(type="DiceLoss"),
        dict(type="TverskyLoss"),
        dict(type="LovaszLoss", reduction="none"),
    ],
)
def test_void_pixels_never_train_our_heads(loss):
    head, (labels, samples) = build_head("moe", loss_decode=loss), labelled()
    logits, void = torch.randn(2, 5, 37, 45, requires_grad=True), (labels == 255)[:, None]
    value = total(head.loss_by_feat(logits, samples))
    value.backward()
    assert not (logits.grad * void).any() and logits.grad.any()
    assert value == total(head.loss_by_feat(logits + 5 * void * torch.randn_like(logits), samples))


def test_dice_with_a_sampler_is_refused():
    with pytest.raises(ValueError, match="DiceLoss cannot weigh single pixels"):
        build_head("moe", loss_decode=dict(type="DiceLoss"), sampler=dict(type="OHEMPixelSampler"))
