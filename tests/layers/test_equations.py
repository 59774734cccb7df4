"""Each equation against numpy, written out position by position."""

import itertools
import math

import numpy as np
import pytest
import torch
from support import open_gates

from mmseg_moe.layers import AHFA, MixtureOfExperts
from mmseg_moe.layers.mediation import mediate, surviving_experts, weigh_experts


def conv(x, layer, rate=1):
    weight, bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    out = np.zeros((len(weight), *x.shape[1:])) + bias[:, None, None]
    taps = range(weight.shape[2])
    for i, j, a, b in itertools.product(range(x.shape[1]), range(x.shape[2]), taps, taps):
        y, z = i + rate * (a - len(taps) // 2), j + rate * (b - len(taps) // 2)
        if 0 <= y < x.shape[1] and 0 <= z < x.shape[2]:
            out[:, i, j] += weight[:, :, a, b] @ x[:, y, z]
    return out


def upsample(x, size):
    for axis, length in zip((1, 2), size, strict=True):
        grid, at = (
            np.arange(x.shape[axis]),
            (np.arange(length) + 0.5) * x.shape[axis] / length - 0.5,
        )
        x = np.apply_along_axis(lambda line, at=at, grid=grid: np.interp(at, grid, line), axis, x)
    return x


def assert_equal(tensor, array):
    np.testing.assert_allclose(tensor[0].detach().numpy(), array, atol=1e-5)


@pytest.mark.parametrize("gate", ["prediction", "expert_features", "common_features", None])
def test_equations_3_to_5(gate):
    layer = open_gates(MixtureOfExperts(3, 4, 5, dilations=(1, 3), gate=gate, gate_channels=6))
    x = torch.randn(1, 3, 5, 7)
    hidden = [
        conv(conv(x[0].numpy(), expert.fc6.conv, rate).clip(0), expert.fc7.conv).clip(0)
        for expert, rate in zip(layer.experts, (1, 3), strict=True)
    ]
    scores = [conv(f, expert.score) for f, expert in zip(hidden, layer.experts, strict=True)]
    g = np.zeros((2, 5, 7))
    if gate:
        read = dict(prediction=scores, expert_features=hidden, common_features=[x[0].numpy()])[gate]
        g = conv(conv(np.concatenate(read), layer.gate.hidden).clip(0), layer.gate.output)
    weights = np.exp(g) / np.exp(g).sum(0)

    result = layer(x)[0]
    assert_equal(torch.cat(result.weights, 1), weights)
    assert_equal(torch.cat(result.predictions, 1), np.concatenate(scores))
    assert_equal(result.logits, scores[0] * weights[0] + scores[1] * weights[1])


def test_gate_sizes_of_section_5_3_2():
    def size(gate):
        layer = MixtureOfExperts(512, 256, 150, dilations=(6, 12, 18, 24), gate=gate)
        return sum(p.numel() for name, p in layer.gate.named_parameters() if "weight" in name)

    assert size("common_features") == 512 * 512 * 9 + 512 * 4
    assert size("expert_features") == 4 * 256 * 512 * 9 + 512 * 4
    assert size("prediction") < size("common_features") / 10


@pytest.mark.parametrize("adaptive", [True, False])
def test_equations_7_to_10(adaptive):
    layer = open_gates(AHFA(3, 3, adaptive=adaptive))
    maps = [torch.randn(1, 3, *size) for size in ((7, 9), (4, 5), (2, 3))]
    f8, f16, f32 = (x[0].numpy() for x in maps)

    def weight(x, gate):
        return 1 / (1 + np.exp(-conv(x, gate.conv))) if adaptive else np.full_like(x[:1], 0.5)

    w8, w16, w32 = map(weight, (f8, f16, f32), layer.level_gates)
    a16 = w16 * f16 + upsample(w32 * f32, (4, 5))
    stage = weight(a16, layer.stage_gates[0])

    result = layer(maps)
    assert_equal(result.logits, w8 * f8 + upsample(stage * a16, (7, 9)))
    for got, want in zip(result.weights + result.stage_weights, (w8, w16, w32, stage), strict=True):
        assert_equal(got, want)


@pytest.mark.parametrize("threshold", [0, 1, 2.5, math.inf])
def test_early_stopping_is_equation_1(threshold):
    scores = torch.randint(0, 5, (200, 4)).float()  # whole numbers, for ties and exact margins
    for row, alive in zip(scores.tolist(), surviving_experts(scores, threshold), strict=True):
        stopped = [max(row[:i] + row[i + 1 :]) - row[i] >= threshold for i in range(4)]
        stopped[row.index(max(row))] = False
        assert (~alive).tolist() == stopped


def test_mediation_by_hand():
    scores = torch.tensor([[9.0, 0.0], [math.log(3), 0.0]])
    experts = [torch.tensor([[0.8, 0.2]] * 2).log(), torch.zeros(2, 1)]
    asked = []

    def mediator(samples):
        asked.append(samples.tolist())
        return torch.tensor([[0.1, 0.6, 0.3]]).log()

    result = mediate(weigh_experts(scores, 4), [[0, 2], [1]], lambda i, s: experts[i][s], mediator)
    contested = [0.6 * 0.1 + 0.3 * 0.8, 0.6 * 0.6 + 0.1, 0.6 * 0.3 + 0.3 * 0.2]
    torch.testing.assert_close(result, torch.tensor([[0.8, 0, 0.2], contested]))
    assert asked == [[1]]


@pytest.mark.parametrize("threshold", [-1, math.nan])
def test_bad_threshold(threshold):
    with pytest.raises(ValueError, match="threshold"):
        weigh_experts(torch.zeros(1, 2), threshold)
