import copy

import pytest
import torch
from torch import nn

from mmseg_moe.engine.optimizers.muon import MuonAdamW


def stepped(optimizer, gradients):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.clone()
    optimizer.step()
    return [weight.detach().clone() for weight in weights]


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 16), (32, 3, 1, 1)])
def test_a_step_follows_the_singular_vectors(shape):
    start, gradient = torch.randn(shape), torch.randn(shape)
    optimizer = MuonAdamW([nn.Parameter(start.clone())], lr=0.1, weight_decay=0.5)
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    size = 0.1 * 0.2 * max(gradient.flatten(1).shape) ** 0.5
    expected = 0.95 * start - size * (left @ right).view(shape)
    torch.testing.assert_close(stepped(optimizer, [gradient])[0], expected, atol=1e-4, rtol=0)


def test_biases_small_layers_and_excepted_ones_take_adamws_steps():
    starts = [torch.randn(32), torch.randn(3, 32), torch.randn(32, 32)]
    ours, plain = (
        kind([dict(params=[nn.Parameter(x.clone())], muon=x.shape != (32, 32)) for x in starts])
        for kind in (MuonAdamW, torch.optim.AdamW)
    )
    for _ in range(3):
        gradients = [*map(torch.randn_like, starts)]
        torch.testing.assert_close(stepped(ours, gradients), stepped(plain, gradients))


def test_copies_do_not_share_their_gradients():
    first = torch.randn(32, 40)
    second = torch.cat([first[:16], torch.randn(16, 40)])
    results = [
        stepped(MuonAdamW([dict(params=[nn.Parameter(torch.zeros(32, 40))], copies=2)]), [gradient])
        for gradient in (first, second)
    ]
    torch.testing.assert_close(results[0][0][:16], results[1][0][:16])


def test_it_resumes_and_takes_any_gradient():
    optimizer = MuonAdamW([nn.Parameter(torch.randn(16, 20))])
    (weight,) = stepped(optimizer, [torch.randn(16, 20)])
    resumed = MuonAdamW([nn.Parameter(weight)])
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    gradients = [torch.randn(16, 20)]
    torch.testing.assert_close(stepped(resumed, gradients), stepped(optimizer, gradients))
    zero = stepped(MuonAdamW([nn.Parameter(torch.zeros(16, 20))]), [torch.zeros(16, 20)])
    assert not zero[0].any()
    assert stepped(optimizer, [torch.full((16, 20), torch.nan)])[0].isnan().all()
