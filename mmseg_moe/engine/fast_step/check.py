"""Whether a run can take the fast step, and whether that step computes what the plain one does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from mmengine.logging import print_log
from mmengine.model import BaseModel, MMDistributedDataParallel, is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from mmseg.models import EncoderDecoder, SegDataPreProcessor
from torch import Tensor, nn

from mmseg_moe.models.segmentors.lean_encoder_decoder import LeanPreProcessor

from ..optimizers.fast_optim_wrapper import FastOptimWrapper
from ..run_state import unwrap_model
from .cuda_graph import CannotCapture

BF16_ROUNDING = 2**-8
# A difference may be this many times the measured noise, plus these shares of a gradient's own
# norm and of all gradients' norm. One sample of the noise says little of a very small tensor.
NOISE_FACTOR = 4
OWN_NORM_SHARE = 0.05
TOTAL_NORM_SHARE = 0.001
LOSS_SHARE = 0.005


class StepResult(NamedTuple):
    """``logged`` is what ``train_step`` returns, and ``gradients`` go by parameter name."""

    logged: dict[str, Tensor]
    gradients: dict[str, Tensor]


def _distributed_obstacle(runner: Runner) -> str | None:
    if runner.world_size == 1:
        return None
    if any("SyncBatchNorm" in type(module).__name__ for module in runner.model.modules()):
        return "SyncBN has the processes talk inside the model"
    if getattr(runner.model, "find_unused_parameters", False):
        return "find_unused_parameters is set"
    if getattr(runner.model, "broadcast_buffers", False):
        return "broadcast_buffers is set"
    return None


def find_obstacle(runner: Runner) -> str | None:
    """Why the fast step cannot be built, as far as that shows without trying."""
    model = unwrap_model(runner)
    if not isinstance(model, EncoderDecoder) or type(model).train_step is not BaseModel.train_step:
        return f"{type(model).__name__} does not train as an EncoderDecoder does"
    if is_model_wrapper(runner.model) and type(runner.model) is not MMDistributedDataParallel:
        return f"the model is wrapped in {type(runner.model).__name__}"
    if type(runner.optim_wrapper) not in (OptimWrapper, FastOptimWrapper):
        return f"{type(runner.optim_wrapper).__name__} has a step of its own"
    preprocessor = model.data_preprocessor
    if type(preprocessor) not in (SegDataPreProcessor, LeanPreProcessor):
        return f"the data preprocessor is a {type(preprocessor).__name__}"
    if preprocessor.batch_augments is not None:
        return "the data preprocessor has batch_augments"
    if any(getattr(module, "sampler", None) is not None for module in model.modules()):
        return "a head has a pixel sampler"
    if any(parameter.dtype != torch.float32 for parameter in model.parameters()):
        return "some parameters are not fp32"
    return _distributed_obstacle(runner)


@contextmanager
def leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """Afterwards, put back the random state and the model's buffers, such as BatchNorm's."""
    buffers = list(model.buffers())
    saved = [buffer.clone() for buffer in buffers]
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        with torch.random.fork_rng(devices=list(devices)):
            yield
    finally:
        for buffer, value in zip(buffers, saved, strict=True):
            buffer.copy_(value)


def with_rounding_noise(inputs: Tensor) -> Tensor:
    """Move each value by about as much as bf16's rounding does."""
    generator = torch.Generator(inputs.device).manual_seed(0)
    noise = torch.empty_like(inputs).uniform_(-BF16_ROUNDING, BF16_ROUNDING, generator=generator)
    return inputs * (1 + noise)


def _worst_difference(
    found: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    perturbed: Mapping[str, Tensor],
    own_share: float,
) -> tuple[str, float]:
    """The name of the tensor that differs most, and its difference over what is allowed."""
    names = list(expected)
    norms = torch.stack([expected[name].norm() for name in names])
    noise = torch.stack([(perturbed[name] - expected[name]).norm() for name in names])
    errors = torch.stack([(found[name] - expected[name]).norm() for name in names])
    allowed = NOISE_FACTOR * noise + own_share * norms + TOTAL_NORM_SHARE * norms.norm()
    ratio, index = (errors / allowed.clamp(min=1e-30)).nan_to_num(torch.inf).max(0)
    return names[int(index)], float(ratio)


def require_same_step(fast: StepResult, plain: StepResult, noisy: StepResult) -> None:
    """Compare the loss, and each parameter's gradient.

    Args:
        noisy: The plain step on inputs ``with_rounding_noise``. Its distance from ``plain`` shows
            how much bf16's own error grows in this model.
    """
    if fast.gradients.keys() != plain.gradients.keys():
        raise CannotCapture("the fast step trains other parameters than the plain one")
    losses = [{"the loss": step.logged["loss"].float()} for step in (fast, plain, noisy)]
    gradients = [step.gradients for step in (fast, plain, noisy)]
    for values, own_share in ((losses, LOSS_SHARE), (gradients, OWN_NORM_SHARE)):
        name, ratio = _worst_difference(values[0], values[1], values[2], own_share)
        print_log(f"The fast step's error in {name} is {ratio:.2f} of what is allowed", "current")
        if ratio > 1:
            raise CannotCapture(f"the fast step differs from the plain one in {name}")
