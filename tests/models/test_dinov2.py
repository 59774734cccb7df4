import json
import os

import pytest
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from support import TINY_VIT, build_head, features, head_config, labelled, total

from mmseg_moe.checkpoint.pretrained import init_weights_checked
from mmseg_moe.layers.vision_transformer import cubic_weights
from mmseg_moe.utils.errors import InputError


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("size", [1, 5, 37, 60])
def test_cubic_weights_equal_torchs_resampling(size, antialias):
    table = torch.randn(37, 37)
    weights = cubic_weights(37, size, antialias, table)
    expected = F.interpolate(table[None, None], (size, size), mode="bicubic", antialias=antialias)
    torch.testing.assert_close(weights @ table @ weights.T, expected[0, 0], atol=1e-4, rtol=0)


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "facebook/dinov2-with-registers-small"])
def test_features_equal_the_publishers(name):
    transformers = pytest.importorskip("transformers")
    try:
        ours = MODELS.build(dict(type="DINOv2", source=name)).eval()
        init_weights_checked(ours)
    except InputError as error:
        pytest.skip(str(error))
    theirs = transformers.AutoBackbone.from_pretrained(name, out_indices=[3, 6, 9, 12]).eval()
    image = torch.randn(2, 3, 70, 112)
    torch.testing.assert_close(ours(image), tuple(theirs(image).feature_maps), atol=2e-3, rtol=1e-3)


def test_only_the_tuned_blocks_learn_at_any_size():
    backbone = MODELS.build(dict(type="DINOv2", arch=TINY_VIT, tuned_blocks=1, out_indices=[0, 2]))
    maps = backbone(torch.randn(1, 3, 30, 57))
    assert [tuple(x.shape) for x in maps] == [(1, 16, 3, 5)] * 2
    sum(x.square().mean() for x in maps).backward()
    learning = {n for n, p in backbone.named_parameters() if p.requires_grad}
    assert learning == {n for n, p in backbone.named_parameters() if p.grad is not None}
    assert all(".layer.2." in name or ".layernorm." in name for name in learning)


def test_side_by_side_backbones_see_the_image_at_their_own_scales():
    vit = dict(type="DINOv2", arch=TINY_VIT, join_blocks=True)
    both = MODELS.build(dict(type="SideBySide", backbones=[vit, vit], scales=[None, 1.5]))
    image = torch.randn(1, 3, 28, 70)
    first, second = both.backbones
    enlarged = F.interpolate(image, (48, 112), mode="bilinear")  # 42 and 105, rounded up
    torch.testing.assert_close(both(image), (*first(image), *second(enlarged)))
    (joined,), first.join_blocks = first(image), False
    torch.testing.assert_close(joined, torch.cat(first(image), 1))
    with pytest.raises(ValueError, match="for each backbone"):
        MODELS.build(dict(type="SideBySide", backbones=[vit, vit], scales=[1]))


def test_a_folder_of_another_model_is_refused(vit):
    os.mkdir("other")
    settings = {**json.loads((vit / "config.json").read_text()), "model_type": "vit"}
    with open("other/config.json", "w") as file:
        json.dump(settings, file)
    with pytest.raises(InputError, match="not a DINOv2"):
        MODELS.build(dict(type="DINOv2", source="other"))


def test_an_extended_head_shares_out_what_its_expert_leaves():
    head, inputs = build_head("extended").eval(), features()
    q = head.expert(inputs).softmax(1)
    old = F.interpolate(head.base(inputs), q.shape[2:], mode="bilinear").softmax(1)
    expected = torch.cat([q[:, :1] * old, q[:, 2:]], 1)
    expected[:, 1] += q[:, 1]
    torch.testing.assert_close(head(inputs).exp(), expected)


def test_unlike_experts_mix_log_probabilities_and_learn_alone():
    head, inputs, samples = build_head("unlike"), features(), labelled()[1]
    result = head.explain(inputs)
    coarse, fine = (expert(inputs) for expert in head.experts.values())
    fine = F.interpolate(fine, coarse.shape[2:], mode="bilinear")
    torch.testing.assert_close(
        result.logits,
        result.weights[0] * coarse.log_softmax(1) + result.weights[1] * fine.log_softmax(1),
    )
    alone = head.experts["coarse"]
    gradients = [
        torch.autograd.grad(total(h.loss(inputs, samples, None)), list(alone.parameters()))
        for h in (head, alone)
    ]
    torch.testing.assert_close(*gradients)
    mean = MODELS.build(head_config("unlike", gate=None)).explain(inputs)
    assert all((weight == 0.5).all() for weight in mean.weights)
