import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.ops.cheap_convolutions import CheapConvolutions, UnpaddedConv
from mmseg_moe.ops.winograd import WinogradConv


def assert_same(ours, reference, inputs):
    upstream = torch.randn_like(reference)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (ours, reference)]
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=5e-5 * expected.abs().max().item()
        )


@pytest.mark.parametrize("method", [WinogradConv, UnpaddedConv])
def test_any_shape_rate_and_layout_agrees_with_torch(method):
    draw = random.Random(0)
    for _ in range(60):
        batch, inputs, outputs = (draw.randint(1, 5) for _ in range(3))
        layout = draw.choice([torch.contiguous_format, torch.channels_last])
        x = torch.randn(batch, inputs, draw.randint(1, 19), draw.randint(1, 19))
        x = x.to(memory_format=layout).requires_grad_()
        weight = torch.randn(outputs, inputs, 3, 3).to(memory_format=layout).requires_grad_()
        rate = draw.choice([1, 1, 2, 3, 7, 24])
        reference = F.conv2d(x, weight, padding=rate, dilation=rate)
        assert_same(method.apply(x, weight, rate).mul_(1), reference, (x, weight))


@pytest.mark.parametrize(
    "options",
    [
        dict(padding=1),
        dict(padding=1, bias=False),
        dict(padding=12, dilation=12),
        dict(padding=0),
        dict(padding="same"),
        dict(padding=1, stride=2),
        dict(padding=1, groups=2),
        dict(padding=(1, 2), dilation=(1, 2)),
        dict(padding=1, padding_mode="reflect"),
    ],
    ids=str,
)
def test_the_context_changes_no_convolution(options):
    conv, x = nn.Conv2d(128, 128, 3, **options), torch.randn(2, 128, 16, 16, requires_grad=True)
    with CheapConvolutions():
        result = conv(x)
    assert_same(result, conv(x), (x, *conv.parameters()))


def test_the_context_halves_the_work_of_a_wide_layer():
    conv, x = nn.Conv2d(256, 256, 3, padding=1), torch.randn(2, 256, 32, 32)
    with FlopCounterMode(display=False) as counter, CheapConvolutions():
        conv(x)
    assert 0 < counter.get_total_flops() < 0.5 * (2 * x.numel() * 256 * 9)
