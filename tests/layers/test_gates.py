"""Registered gates and experts: the published formulas, and what a user's own part gets."""

import numpy as np
import pytest
import torch
from mmseg.registry import MODELS
from scipy.special import softmax
from support import build_head, features, tiny_config, train
from torch import nn

from mmseg_moe import load_model
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.layers.experts import TopKGate
from mmseg_moe.models.losses.mixture_of_experts import LoadBalancingLoss
from mmseg_moe.utils import InputError


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("training", [False, True])
def test_top_k_is_shazeers_equations_3_to_5(k, training):
    gate = TopKGate(6, 5, k=k).train(training)
    x = torch.randn(2, 6, 4, 3)
    torch.manual_seed(k)
    weights = gate(x).detach().numpy()

    torch.manual_seed(k)
    noise = torch.randn(2, 5, 4, 3).numpy()
    hidden = gate.hidden(x).relu()
    clean, spread = (layer(hidden).detach().numpy() for layer in (gate.output, gate.noise))
    logits = clean + training * noise * np.log1p(np.exp(spread))
    kth = np.sort(logits, 1)[:, [-k]]
    expected = softmax(np.where(logits >= kth, logits, -np.inf), 1)
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    assert ((weights > 0).sum(1) == k).all()


def test_top_1_still_learns():
    gate = TopKGate(6, 5, k=1)
    (gate(torch.randn(2, 6, 4, 3)) * torch.randn(2, 5, 4, 3)).sum().backward()
    assert gate.output.weight.grad.any()


def test_balancing_is_the_switch_transformers_equation_4():
    weights = torch.randn(2, 4, 5, 6).softmax(1)
    tokens = weights.movedim(1, -1).reshape(-1, 4).numpy()
    routed = np.bincount(tokens.argmax(1), minlength=4) / len(tokens)
    loss = LoadBalancingLoss(0.3)
    assert loss(weights) == pytest.approx(0.3 * 4 * routed @ tokens.mean(0))
    assert loss(torch.eye(4)[..., None, None]) == pytest.approx(0.3)
    assert loss(torch.eye(4)[:1, :, None, None]) == pytest.approx(0.3 * 4)


def test_the_papers_arguments_are_the_first_registered_parts():
    plain = build_head("ef", dilations=(1, 3))
    experts = [dict(type="DilatedExpert", dilation=rate) for rate in (1, 3)]
    gate = dict(type="SoftmaxGate", reads="expert_features")
    spelt_out = build_head("ef", gate=gate, experts=experts)
    spelt_out.load_state_dict(plain.state_dict())
    maps = features()
    torch.testing.assert_close(spelt_out(maps), plain(maps), rtol=0, atol=0)


@MODELS.register_module(force=True)
class PointExpert(nn.Conv2d):
    def __init__(self, in_channels, channels, classes, with_features=True):
        super().__init__(in_channels, classes, 1)
        self.with_features = with_features

    def forward(self, x):
        return (x, super().forward(x)) if self.with_features else super().forward(x)


@MODELS.register_module(force=True)
class PointGate(nn.Conv2d):
    def __init__(self, in_channels, experts, stride=1):
        super().__init__(in_channels, experts, 1, stride)

    def forward(self, x):
        return super().forward(x).softmax(1)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (dict(gate=dict(type="PointGate", stride=2)), "PointGate gave"),
        (dict(gate=dict(type="PointGate", k=2)), "PointGate cannot be built"),
        (dict(experts=[dict(type="PointExpert", with_features=False)]), "PointExpert gave"),
    ],
)
def test_a_part_that_breaks_the_contract_is_told_so(parts, message):
    with pytest.raises(InputError, match=message):
        build_head("moe", **parts)(features())


@pytest.mark.parametrize("gate", ["PointGate", "TopKGate"])
def test_any_gate_gets_the_two_stages_and_the_losses(scenes, gate):
    losses = ["UpsampleCrossEntropyLoss", "MixtureOfExpertsLoss", "LoadBalancingLoss"]
    head = dict(gate=dict(type=gate), experts=[dict(type="PointExpert")] * 3)
    head["loss_decode"] = [dict(type=name) for name in losses]
    cfg = tiny_config(scenes, "run")
    cfg.model.decode_head.update(head)
    runner = train(cfg)
    assert {"train/decode.loss_balance", "train/decode.loss_expert2"} <= {
        *runner.message_hub.log_scalars
    }

    def weights(name):
        head = load_model(name).model.decode_head
        return torch.cat(head.explain([torch.randn(1, 8, 5, 5)]).weights, 1)

    torch.testing.assert_close(weights("run/end_of_stage_1.pth"), torch.full((1, 3, 5, 5), 1 / 3))
    assert weights("run").std() > 0.01
    first, last = (read_checkpoint(name).state for name in ("run/end_of_stage_1.pth", "run"))
    keys = [key for key in last if ".gate." in key and key.endswith("weight")]
    assert not all(torch.equal(first[key], last[key]) for key in keys)
