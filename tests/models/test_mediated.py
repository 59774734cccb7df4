import math

import pytest
import torch
from mmseg.registry import MODELS
from support import TINY_RESNET, build_head, features, labelled, open_gates
from torch.utils.flop_counter import FlopCounterMode

SUPERCLASSES = dict(x=["a", "d"], y=["b", "e", "f"], z=["c"])


def classifier(**changes):
    backbone = dict(TINY_RESNET, zero_init_residual=False)
    config = dict(type="MediatedClassifier", backbone=backbone, superclasses=SUPERCLASSES)
    return open_gates(MODELS.build({**config, **changes})).eval()


def flops(function, *inputs):
    with FlopCounterMode(display=False) as counter:
        function(*inputs)
    return counter.get_total_flops()


def spread_scores(model, images):
    """Centre the scores, so that the images differ in who survives."""
    scores = model.scores(model.shared(images))[0]
    for index, module in enumerate(model.confidences):
        module.bias.data[index] -= scores[:, index].mean()
    scores = model.scores(model.shared(images))[0]
    return float((scores.max(1).values[:, None] - scores).mean())


@torch.no_grad()
@pytest.mark.parametrize("layers", [(3, 4), (0, 2), (4, 4), (5, 5)])
@pytest.mark.parametrize("mediator_weight", [0.6, 0.0])
def test_classifier_equals_a_dense_reference_and_skips_what_stops(layers, mediator_weight):
    model = classifier(
        shared_layers=layers[0], confidence_layer=layers[1], mediator_weight=mediator_weight
    )
    images = torch.randn(12, 3, 32, 32) * torch.rand(12, 3, 1, 1) * 4
    model.threshold = spread_scores(model, images)
    expected, work, counts = torch.zeros(12, 6), 0, set()
    for row, image in zip(expected, images[:, None], strict=True):
        shared = model.shared(image)
        early = [expert.early(shared) for expert in model.experts]
        scores = [float(model.confidences[i](x.mean((2, 3)))[0, i]) for i, x in enumerate(early)]
        alive = [i for i in range(3) if max(scores) - scores[i] < model.threshold]
        share = mediator_weight if len(alive) > 1 else 0
        row += share * model.mediator(shared).softmax(1)[0]
        work += flops(model.shared, image) + flops(model.scores, shared)
        work += flops(model.mediator, shared) if share else 0
        for i in alive:
            weight = (1 - share) * math.exp(scores[i]) / sum(math.exp(scores[j]) for j in alive)
            row[[[0, 3], [1, 4, 5], [2]][i]] += weight * model.experts[i](shared).softmax(1)[0]
            work += flops(model.experts[i].finish, early[i])
        counts.add(len(alive))
    assert 1 in counts and len(counts) > 1
    torch.testing.assert_close(model(images), expected)
    torch.testing.assert_close(expected.sum(1), torch.ones(12))
    assert flops(model, images) == work


@torch.no_grad()
def test_branching_hears_one_expert():
    model, images = classifier(variant="branching"), torch.randn(5, 3, 32, 32)
    chosen = model.router(model.shared(images)).argmax(1)
    assert torch.equal(model(images) > 0, model.table.owner[None] == chosen[:, None])


def test_an_expert_learns_from_its_own_superclass_alone():
    model, images = classifier(), torch.randn(4, 3, 32, 32, requires_grad=False)
    model.train().enter_phase("experts", first_step=True)
    assert torch.equal(model.experts[1].score.weight, model.mediator.score.weight[[1, 4, 5]])
    model.loss(images, torch.tensor([0, 3, 3, 0]))["loss_experts"].backward()
    moved = {
        n.split(".early")[0].split(".late")[0].split(".score")[0]
        for n, p in model.named_parameters()
        if p.grad is not None and p.grad.any()
    }
    assert moved == {"experts.0"}


@pytest.mark.parametrize(("norm", "updated"), [("BN", [True, False]), ("SyncBN", [False, False])])
def test_an_expert_updates_its_norms_only_on_enough_images(norm, updated):
    model = classifier(backbone=dict(TINY_RESNET, norm_cfg=dict(type=norm)))
    model.train().enter_phase("experts", first_step=True)
    model.loss(torch.randn(7, 3, 32, 32), torch.tensor([0] * 6 + [1]))
    counts = [expert.early[0][0].norm1.num_batches_tracked for expert in model.experts[:2]]
    assert [bool(count) for count in counts] == updated


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(superclasses=dict(x=["a", "b"], y=["b"])), "'b' is in both 'x' and 'y'"),
        (dict(classes=list("abcdefg")), r"no superclass: \['g'\]"),
        (dict(shared_layers=4, confidence_layer=3), "shared_layers <= confidence_layer"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        classifier(**changes)


@torch.no_grad()
@pytest.mark.parametrize("threshold", [0, 0.5, math.inf])
def test_head_equals_its_dense_form_and_stopped_pixels_cost_nothing(threshold):
    head, inputs = build_head("mediated").eval(), features(2, 160, 160)
    head.threshold = threshold
    dense = head.explain(inputs)
    torch.testing.assert_close(head(inputs), dense.logits)
    torch.testing.assert_close(sum(dense.weights), torch.ones(2, 1, 10, 10))
    heard = [int((weight > 0).sum()) for weight in dense.weights]
    assert {0: heard[2] == 0, 0.5: 0 < heard[2] < 200, math.inf: heard == [200] * 3}[threshold]
    each = [2 * (8 * 8 + 8 * 3), 2 * (8 * 8 + 8 * 2), 2 * (16 * 8 + 8 * 5)]
    saved = sum(cost * (200 - count) for cost, count in zip(each, heard, strict=True))
    assert flops(head, inputs) == flops(head.explain, inputs) - saved


def test_a_pixel_expert_is_scored_on_its_own_classes_alone():
    head, inputs, (labels, samples) = build_head("mediated"), features(), labelled()
    before = head.loss(inputs, samples, None)
    labels[labels == 1] = 3  # within the second expert's group
    after = head.loss(inputs, samples, None)
    assert [name for name in before if before[name] == after[name]] == [
        "loss_expert0",
        "loss_confidence",
    ]
