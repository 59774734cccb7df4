import importlib.util
import random
import sys

import pytest
import torch
import torch.nn.functional as F
from support import run

from mmseg_moe.ops import upsample_cross_entropy, upsample_cross_entropy_terms

GPU = torch.cuda.is_available()


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.fixture(
    params=[
        ("torch", "cpu"),
        ("tiled", "cpu"),
        pytest.param(("numba", "cpu"), marks=needs("numba")),
        pytest.param(("triton", "cuda" if GPU else "cpu"), marks=needs("triton")),
        *[("torch", "cuda"), ("tiled", "cuda")] * GPU,
    ],
    ids="-".join,
)
def backend(request):
    name, device = request.param
    with torch.device(device):
        yield name


def with_accuracy(logits, target, **options):
    (loss,), (accuracy,) = upsample_cross_entropy_terms([logits], target, **options)
    return loss, accuracy


def reference(logits, target, class_weight=None, pixel_weight=None, align_corners=False):
    full = F.interpolate(
        logits.double(), target.shape[1:], mode="bilinear", align_corners=align_corners
    )
    weights = torch.ones(logits.shape[1]) if class_weight is None else class_weight
    losses = F.cross_entropy(full, target, weights.double(), ignore_index=255, reduction="none")
    labelled = target != 255
    losses = losses if pixel_weight is None else losses * pixel_weight
    accuracy = 100 * (full.argmax(1) == target).sum() / labelled.sum()
    return losses.sum() / weights[target[labelled]].sum(), accuracy, losses


def sample(shape=(2, 5, 3, 4), size=(13, 19), scale=3.0):
    target = torch.randint(shape[1], (shape[0], *size))
    target[torch.rand(target.shape) < 0.2] = 255
    target[0, 0, 0] = 0
    return (scale * torch.randn(shape)).requires_grad_(), target


def assert_same_gradients(ours, theirs, inputs, tolerance=2e-5):
    pairs = zip(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs), strict=True)
    for got, want in pairs:
        assert (got - want).abs().max() <= tolerance * want.abs().max() + 1e-9


@pytest.mark.parametrize("seed", range(14))
def test_equals_interpolate_then_cross_entropy(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    most = 4 if backend == "triton" and not GPU else 14  # the interpreter is slow
    shape = (
        rng.randint(1, 2),
        rng.choice([2, 3, 21, 40]),
        rng.randint(1, most),
        rng.randint(1, most),
    )
    logits, target = sample(shape, (rng.randint(1, 5 * most), rng.randint(1, 5 * most)))
    options, inputs = dict(align_corners=seed % 2 == 0), [logits]
    if seed % 3 == 0:
        options["class_weight"] = torch.rand(shape[1]) + 0.1
    if seed % 4 < 2:
        options["pixel_weight"] = torch.rand(target.shape, requires_grad=True)
        inputs.append(options["pixel_weight"])
    loss, accuracy = with_accuracy(logits, target, backend=backend, **options)
    expected, expected_accuracy, _ = reference(logits, target, **options)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert accuracy.item() == pytest.approx(expected_accuracy.item(), abs=1e-3)
    assert_same_gradients(loss, expected, inputs)


def test_several_terms_each_get_their_own_loss_and_gradient(backend):
    first, target = sample()
    terms = [first, sample()[0], sample()[0]]
    weight, factors = torch.rand(5), torch.tensor([1.0, 0.0, -3.0])
    losses, accuracies = upsample_cross_entropy_terms(
        terms, target, class_weight=weight, backend=backend
    )
    expected = torch.stack([torch.stack(reference(x, target, weight)[:2]) for x in terms])
    torch.testing.assert_close(torch.stack([losses, accuracies], 1), expected.float())
    assert_same_gradients((losses * factors).sum(), (expected[:, 0] * factors).sum(), terms)


def test_without_the_check_a_stray_label_makes_the_loss_nan(backend):
    logits, target = sample()
    target[1, 2, 3] = 7
    assert with_accuracy(logits, target, backend=backend, check_labels=False)[0].isnan()


def test_per_pixel_and_summed(backend):
    logits, target = sample()
    weight, upstream = torch.rand(5), torch.randn(target.shape)
    ours = upsample_cross_entropy(
        logits, target, class_weight=weight, reduction="none", backend=backend
    )
    theirs = reference(logits, target, weight)[2]
    summed = upsample_cross_entropy(
        logits, target, class_weight=weight, reduction="sum", backend=backend
    )
    torch.testing.assert_close(ours, theirs.float(), atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(summed, theirs.sum().float())
    assert_same_gradients((ours * upstream).sum(), (theirs * upstream).sum(), [logits])


def test_all_void_is_zero(backend):
    logits, target = sample()
    loss = upsample_cross_entropy(logits, target.fill_(255), class_weight=[1] * 5, backend=backend)
    loss.backward()
    assert loss == 0 and not logits.grad.any()


def test_huge_logits(backend):
    logits, target = sample(scale=1e4)
    loss, expected = (
        upsample_cross_entropy(logits, target, backend=backend),
        reference(logits, target)[0],
    )
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(loss, expected, [logits], tolerance=1e-3)


def test_a_tie_goes_to_the_first_class(backend):
    target = torch.tensor([[[0, 1, 2, 2]]])
    loss, accuracy = with_accuracy(torch.zeros(1, 3, 1, 2), target, backend=backend)
    assert accuracy == 25 and loss.item() == pytest.approx(1.0986123)


def test_a_tie_between_distant_classes_goes_to_the_first(backend):
    logits = torch.full((1, 40, 1, 1), -90.0)
    logits[:, [3, 37]] = 5
    target = torch.tensor([[[3, 3, 3, 37]]])
    assert with_accuracy(logits, target, backend=backend)[1] == 75


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_overflow_reaches_the_loss_and_the_gradient(backend, value):
    logits, target = sample()
    logits.data[0, 2, 1, 1] = value
    loss = upsample_cross_entropy(logits, target, backend=backend)
    loss.backward()
    assert not loss.isfinite() and not logits.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_with_gradient_scaling(backend, dtype):
    logits, target = sample()
    logits = logits.detach().to(dtype).requires_grad_()
    weight = torch.full(target.shape, 1e-7)  # unscaled, these gradients would underflow in fp16
    with torch.autocast(logits.device.type, torch.bfloat16):
        loss = upsample_cross_entropy(logits, target, pixel_weight=weight, backend=backend)
    expected = reference(logits, target, pixel_weight=weight)[0]
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(loss * 2**24, expected * 2**24, [logits], torch.finfo(dtype).eps)


@pytest.mark.parametrize("label", [5, -1, 2**16 + 1, 2**32])
def test_out_of_range_label(backend, label):
    logits, target = sample()
    target[1, 2, 3] = label
    with pytest.raises(ValueError, match=f"Label {label} "):
        upsample_cross_entropy(logits, target, backend=backend)


@pytest.mark.parametrize("ignore_index", [-100, 2])
def test_other_ignore_index_and_strided_inputs(backend, ignore_index):
    logits, target = sample()
    logits, target = (
        logits.transpose(2, 3),
        target.masked_fill(target == 255, ignore_index).transpose(1, 2),
    )
    before = target.clone()
    full = F.interpolate(logits, target.shape[1:], mode="bilinear")
    loss = upsample_cross_entropy(logits, target, ignore_index=ignore_index, backend=backend)
    torch.testing.assert_close(loss, F.cross_entropy(full, target, ignore_index=ignore_index))
    assert torch.equal(target, before)


def test_float64_passes_gradcheck():
    logits, target = sample((1, 3, 2, 3), (5, 7))
    assert torch.autograd.gradcheck(lambda x: upsample_cross_entropy(x, target), logits.double())


def test_tiled_bands_join_up(monkeypatch):
    monkeypatch.setattr("mmseg_moe.ops.cross_entropy_tiled.BAND_ELEMENTS", {"cpu": 300})
    logits, target = sample()
    loss = upsample_cross_entropy(logits, target, backend="tiled")
    assert_same_gradients(loss, reference(logits, target)[0], [logits])


@needs("numba")
@pytest.mark.parametrize("threads", [1, 3, 7, 64])
def test_numba_splits_work_among_any_number_of_threads(monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    logits, target = sample((3, 4, 3, 5), (40, 33))
    loss = upsample_cross_entropy(logits, target, backend="numba")
    assert_same_gradients(loss, reference(logits, target)[0], [logits])


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from mmseg_moe.ops.cross_entropy_triton import backward_kernel, forward_kernel

constants = dict(CLASSES=150, BLOCK=256, RUN=8, WEIGHTED=True, PER_PIXEL=False)

def type_of(name):
    if name in constants:
        return "constexpr"
    if name.endswith(("height", "width", "index", "runs")):
        return "i32"
    if name.endswith(("low", "bounds", "target")):
        return "*i64"
    return "*bf16" if name == "logits" else "*fp32"

for kernel in (forward_kernel, backward_kernel):
    signature = {name: type_of(name) for name in kernel.arg_names}
    used = {name: value for name, value in constants.items() if name in signature}
    source = triton.compiler.ASTSource(kernel, signature, used)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    print(len(compiled.asm["cubin"]) > 0 and "sm_90" in compiled.asm["ptx"])
"""


@pytest.mark.slow
@needs("triton")
def test_triton_compiles_for_sm_90(tmp_path):
    result = run(
        sys.executable, "-c", COMPILE, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path)
    )
    assert result.stdout.split() == ["True", "True"]


@needs("numba")
@pytest.mark.parametrize(("bound", "classes"), [(1, 7), (10, 16), (12, 17), (100, 50)])
@pytest.mark.parametrize(("size", "align_corners"), [(40, False), (33, True), (37, False)])
def test_numba_at_any_steepness_and_either_side_of_a_whole_vector(
    bound, classes, size, align_corners
):
    logits = (bound * torch.randn(2, classes, 5, 70).clamp(-1, 1)).requires_grad_()
    target = torch.randint(classes, (2, size, 283))
    options = dict(align_corners=align_corners, backend="numba")
    loss, accuracy = with_accuracy(logits, target, **options)
    expected, expected_accuracy, losses = reference(logits, target, align_corners=align_corners)
    each = upsample_cross_entropy(logits, target, reduction="none", **options)
    torch.testing.assert_close(each.double(), losses, rtol=0, atol=5e-5 * bound)
    assert accuracy.item() == pytest.approx(expected_accuracy.item(), abs=1)  # clamping makes ties
    assert_same_gradients(loss, expected, [logits], tolerance=2e-5 * bound)
