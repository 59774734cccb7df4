"""ImageNet weights really arrive. These tests download them."""

import pytest
import torch
from mmseg.registry import MODELS

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.models import VGG16
from mmseg_moe.utils.errors import InputError

pytestmark = pytest.mark.slow


def initialised(config):
    cfg = load_config(config)
    try:
        weights = read_checkpoint(cfg.model.backbone.init_cfg.checkpoint).state
    except InputError as error:
        pytest.skip(str(error))
    model = MODELS.build(cfg.model)
    model.init_weights()
    for key, value in model.backbone.state_dict().items():
        assert torch.equal(value, weights[key]), key
    return model.decode_head, weights


@pytest.mark.parametrize("config", ["moe_spnet/r18_camvid", "fcn_ahfa/r50_voc"])
def test_resnet(config):
    assert "conv1.weight" in initialised(config)[1]


def test_fcn_gets_fc6_and_fc7_whole():
    head, weights = initialised("fcn_ahfa/vgg16_voc")
    assert torch.equal(head.top.fc6.conv.weight, weights["pre_logits.fc1.weight"])
    assert torch.equal(head.top.fc7.conv.bias, weights["pre_logits.fc2.bias"])


def test_every_expert_gets_them_subsampled():
    head, weights = initialised("moe_spnet/vgg16_voc")
    for expert in head.mixture.experts:
        assert torch.equal(
            expert.fc6.conv.weight[5, :, 1, 2], weights["pre_logits.fc1.weight"][20, :, 3, 6]
        )
        assert expert.fc6.conv.bias[5] == weights["pre_logits.fc1.bias"][20]
        assert expert.fc7.conv.weight[3, 7] == weights["pre_logits.fc2.weight"][12, 28]


@pytest.mark.parametrize(
    ("dilated", "sides"), [(False, [33, 17, 9, 5, 3]), (True, [33, 17, 9, 9, 9])]
)
def test_vgg_strides(dilated, sides):
    assert [x.shape[2] for x in VGG16(dilated=dilated)(torch.zeros(1, 3, 65, 1))] == sides
