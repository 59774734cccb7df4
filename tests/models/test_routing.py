"""The router and the two passes, against plain torch; and the arithmetic that speeds them up."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import TINY_RESNET, TINY_VIT, build_segmentor, head_config

from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.layers.routing import CoarsePass
from mmseg_moe.layers.vision_transformer import VisionTransformer, attend
from mmseg_moe.models import UncertaintyRouter
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.ops import arithmetic
from mmseg_moe.utils.errors import InputError

VIT = dict(type="DINOv2", arch=TINY_VIT, join_blocks=True)
BACKBONES = {
    "alone": dict(type="DINOv2", arch=TINY_VIT, detail_channels=4),
    "beside a ResNet": dict(type="SideBySide", backbones=[dict(TINY_RESNET, out_indices=[0]), VIT]),
}


def routed(share, backbone="alone"):
    torch.manual_seed(0)
    head = head_config("plus", in_channels=[4, 64], in_index=[0, 1])
    router = None if share is None else dict(type="UncertaintyRouter", share=share)
    return build_segmentor(head, backbone=BACKBONES[backbone], router=router).eval()


def random_vit(**changes):
    vit = VisionTransformer(**{**TINY_VIT, **changes})
    for block in vit.encoder.layer:
        for scale in (block.layer_scale1, block.layer_scale2):
            torch.nn.init.uniform_(scale.lambda1, 0.5, 2)
    return vit


@pytest.mark.parametrize("registers", [0, 2])
@pytest.mark.parametrize("gradients", [False, True])
def test_the_second_pass_sees_each_other_cell_as_four_coarse_patches(registers, gradients):
    vit, image, special = random_vit(registers=registers), torch.randn(2, 3, 56, 84), 1 + registers
    chosen, rest = torch.tensor([[4, 0], [2, 3]]), torch.tensor([[1, 2, 3, 5], [5, 0, 1, 4]])
    with torch.set_grad_enabled(gradients):
        features = CoarsePass(vit, image, [3]).refine(lambda grid: (chosen, rest))

    for n in range(2):
        places = [
            (2 * (cell // 3) + row, 2 * (cell % 3) + column)
            for cell in chosen[n].tolist()
            for row in (0, 1)
            for column in (0, 1)
        ]
        numbers = [*range(special), *(special + 6 * row + column for row, column in places)]
        fine = vit.embeddings(image[n, None])[:, numbers]
        coarse = vit.embeddings(F.avg_pool2d(image[n, None], 2))
        for block in vit.encoder.layer:
            context = coarse[:, special + rest[n]].repeat_interleave(4, 1)
            fine = block(torch.cat([fine, context], 1))[:, : len(numbers)]
            coarse = block(coarse)
        rough = vit.layernorm(coarse[:, special:]).mT.reshape(1, -1, 2, 3)
        expected = F.interpolate(rough, (4, 6), mode="bilinear")[0]
        for (row, column), token in zip(places, vit.layernorm(fine[0, special:]), strict=True):
            expected[:, row, column] = token
        torch.testing.assert_close(features[n], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_least_sure_cells_are_chosen(channels):
    sureness = torch.randperm(12).view(1, 1, 3, 4) / 3
    logits = F.pad(F.interpolate(sureness, scale_factor=8), (0, 0, 0, 0, 0, channels - 1))
    chosen, rest = UncertaintyRouter(0.2)(logits, (3, 4))
    assert torch.cat([chosen, rest], 1)[0].tolist() == sureness.flatten().argsort().tolist()
    assert chosen.shape == (1, 3)


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_all_cells_give_the_plain_model_and_a_batch_gives_its_images_results(backbone):
    images = torch.randn(2, 3, 84, 112)
    plain = routed(None, backbone)(images)
    assert torch.equal(routed(1, backbone)(images), plain)
    torch.testing.assert_close(routed(0.999, backbone)(images), plain, atol=1e-4, rtol=1e-4)
    model = routed(0.3, backbone)
    assert not torch.allclose(model(images), plain, atol=1e-3)
    torch.testing.assert_close(model(images)[1:], model(images[1:]), atol=1e-4, rtol=1e-4)
    assert model(images[..., :5, :33]).isfinite().all()


def test_training_is_not_routed():
    images = torch.randn(2, 3, 56, 56)
    assert torch.equal(routed(0.2).train()(images), routed(None).train()(images))


def test_an_explanation_shows_where_it_looked():
    image = torch.randn(3, 112, 140)
    assert explain_image(routed(0.2), image).looked.float().mean() == pytest.approx(0.2)
    assert explain_image(routed(1), image).looked is None


def test_only_a_dinov2_is_routed_and_only_by_a_share():
    with pytest.raises(InputError, match="Only a model on DINOv2"):
        build_segmentor(head_config("moe"), router=dict(type="UncertaintyRouter", share=0.5))
    for share in (-0.1, 20, float("nan")):
        with pytest.raises(InputError, match="from 0 to 1"):
            routed(share)


def test_attention_in_parts_equals_torchs(monkeypatch):
    monkeypatch.setattr("mmseg_moe.layers.vision_transformer.SCORES_AT_ONCE", 50)
    query, key, value = torch.randn(2, 11, 3, 8), *torch.randn(2, 2, 14, 3, 8)
    bias = torch.rand(14)
    scores = torch.einsum("bqhc,bkhc->bhqk", query, key) / 8**0.5 + bias
    expected = torch.einsum("bhqk,bkhc->bqhc", scores.softmax(3), value)
    with torch.no_grad():
        torch.testing.assert_close(attend(query, key, value, bias), expected)


@pytest.mark.parametrize("has_bf16", [True, False])
def test_fast_arithmetic_is_near_fp32_and_follows_the_weights(has_bf16, monkeypatch):
    if not (arithmetic.supports_bf16("cpu") if has_bf16 else arithmetic.HAS_INT8):
        pytest.skip("this processor or torch lacks it")
    monkeypatch.setattr(arithmetic, "supports_bf16", lambda _: has_bf16)
    vit, image = random_vit(width=64), torch.randn(1, 3, 56, 56)
    for _ in range(2):
        exact = vit.block_outputs(image, [3])
        with torch.no_grad(), arithmetic.fast_arithmetic("cpu"):
            fast = vit.block_outputs(image, [3])
        assert 1e-4 < (fast - exact).norm() / exact.norm() < 0.04
        with torch.no_grad():
            torch.testing.assert_close(copy.deepcopy(vit).block_outputs(image, [3]), exact)
        for parameter in vit.encoder.parameters():
            parameter.data.mul_(1.3)


def test_only_a_model_of_known_parts_is_fast_without_a_trial():
    def is_fast(model):
        parts = dict(model={}, test_pipeline=[])
        return Predictor(model, parts, dict(classes="abcde")).fast

    assert is_fast(routed(0.2, "beside a ResNet"))
    assert not is_fast(build_segmentor(head_config("moe")))
    assert not is_fast(
        build_segmentor(
            dict(type="FCNHead", in_channels=64, channels=4, num_classes=5), backbone=VIT
        )
    )
