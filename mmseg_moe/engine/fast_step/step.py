"""A training step whose forward and backward passes are one CUDA graph.

The graph ends at the gradients. They are summed in one flat buffer, which processes average in one
call, and the optimiser then steps as usual. So schedulers, clipping and accumulation need no graph
of their own, and no communication is captured.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from mmengine.dist import get_rank
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder, SegDataPreProcessor
from mmseg.structures import SegDataSample
from torch import Tensor, distributed, nn

from mmseg_moe.engine.optimizers import FastOptimWrapper
from mmseg_moe.models.segmentors.lean_encoder_decoder import fused_losses
from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.utils import first_line, synchronize

from .check import StepResult, leaving_no_trace, require_same_step, with_rounding_noise
from .cuda_graph import CannotCapture, ModelSnapshot, capture, compilable_blocks, compiled


def padded_size(preprocessor: SegDataPreProcessor, images: Sequence[Tensor]) -> tuple[int, int]:
    """The size to which the preprocessor would pad a batch of these C×H×W images."""
    height = max(image.shape[1] for image in images)
    width = max(image.shape[2] for image in images)
    if preprocessor.size is not None:
        return max(height, preprocessor.size[-2]), max(width, preprocessor.size[-1])
    divisor = preprocessor.size_divisor or 1
    return height + -height % divisor, width + -width % divisor


def as_samples(labels: Tensor) -> list[SegDataSample]:
    """From B×1×H×W labels."""
    return [SegDataSample(gt_sem_seg=PixelData(data=own)) for own in labels]


class PaddedBatch:
    """``load`` fills the buffers from outside a CUDA graph, and ``inputs`` reads them inside it.

    Attributes:
        images: B×C×H×W, not yet normalised.
        labels: B×1×H×W.
    """

    def __init__(self, preprocessor: SegDataPreProcessor, shape: Sequence[int]) -> None:
        count, channels, height, width = shape
        device = preprocessor.device
        self.preprocessor = preprocessor
        self.images = torch.empty(shape, device=device, memory_format=torch.channels_last)
        self.labels = torch.empty((count, 1, height, width), dtype=torch.int64, device=device)
        swaps = preprocessor.channel_conversion or getattr(preprocessor, "swaps", False)
        self._swaps_channels = swaps and channels == 3
        self._mean = getattr(preprocessor, "mean", torch.zeros(1, 1, 1, device=device))
        self._std = getattr(preprocessor, "std", torch.ones(1, 1, 1, device=device))
        # The colour that becomes `pad_val` once it is normalised.
        padding = self._mean + preprocessor.pad_val * self._std
        self._padding = padding.flip(0) if self._swaps_channels else padding

    def fits(self, batch: dict) -> bool:
        height, width = padded_size(self.preprocessor, batch["inputs"])
        count, _, max_height, max_width = self.images.shape
        return len(batch["inputs"]) == count and height <= max_height and width <= max_width

    def load(self, batch: dict) -> None:
        device = self.images.device
        self.images.copy_(self._padding)
        self.labels.fill_(self.preprocessor.seg_pad_val)
        pairs = zip(batch["inputs"], batch["data_samples"], strict=True)
        for index, (image, sample) in enumerate(pairs):
            labels = sample.gt_sem_seg.data
            for buffer, source in ((self.images, image), (self.labels, labels)):
                corner = buffer[index, :, : source.shape[1], : source.shape[2]]
                corner.copy_(source.to(device, non_blocking=True))

    def inputs(self) -> Tensor:
        images = self.images.flip(1) if self._swaps_channels else self.images
        return (images - self._mean) / self._std


MAX_MODEL_CHANGES = 8  # past that, recording again would cost more than it gains
TIMED_REPLAYS = 3


class _Loss(nn.Module):
    """Gives ``functional_call`` a module whose forward pass is the model's loss."""

    def __init__(self, model: EncoderDecoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor, labels: Tensor, fuse: bool) -> dict:
        if fuse and type(self.model) is EncoderDecoder:  # MMSeg's own accuracy waits for the GPU
            return fused_losses(self.model, inputs, as_samples(labels))
        return self.model(inputs, as_samples(labels), mode="loss")


class GradientSum:
    """The gradients since the optimiser's last step, as views of one flat buffer."""

    def __init__(self, parameters: dict[str, nn.Parameter], processes: int) -> None:
        self._processes = processes
        self._parameters = parameters
        sizes = [parameter.numel() for parameter in parameters.values()]
        # Kernels read aligned addresses faster.
        aligned = [size + -size % 4 for size in sizes]
        self._flat = next(iter(parameters.values())).new_zeros(sum(aligned))
        parts = zip(parameters.items(), self._flat.split(aligned), strict=True)
        self._views = {name: part.as_strided(p.shape, p.stride()) for (name, p), part in parts}
        self._reached: set[str] = set()

    def add(self, gradients: dict[str, Tensor], scale: float) -> None:
        views = [self._views[name] for name in gradients]
        torch._foreach_add_(views, list(gradients.values()), alpha=scale / self._processes)
        self._reached.update(gradients)

    def give_to_parameters(self, in_bf16: bool) -> None:
        if self._processes > 1:
            sent = self._flat.bfloat16() if in_bf16 else self._flat
            distributed.all_reduce(sent)
            self._flat.copy_(sent)
        for name in self._reached:
            self._parameters[name].grad = self._views[name]

    def clear(self) -> None:
        self._flat.zero_()
        self._reached.clear()


def _warn(message: str) -> None:
    """mmengine shows only the errors of ranks after the first, though all wait for the slowest."""
    if get_rank():
        print_log(f"Rank {get_rank()}: {message}", "current", logging.ERROR)
    else:
        print_log(message, "current", logging.WARNING)


def _part_of(batch: dict, start: int, count: int) -> dict:
    return {key: batch[key][start : start + count] for key in ("inputs", "data_samples")}


class FastStep:
    """Call it in place of ``model.train_step``, once ``prepare`` has passed.

    A batch that is larger than the buffers runs through the same code without the graph.

    Args:
        batches: The run's first batches. Every later one is padded to the largest of them.
        processes: How many average their gradients. A plan times the step in one alone.

    Attributes:
        part_size: How many images go through the model at once. It falls if memory runs out.
        blocks: The backbone's blocks that are compiled.
    """

    def __init__(
        self, model: EncoderDecoder, optim_wrapper: OptimWrapper, batches: list, processes: int = 1
    ) -> None:
        self.model = model
        self.optim_wrapper = optim_wrapper
        self.batch_size = self.part_size = len(batches[0]["inputs"])
        images = [image for batch in batches for image in batch["inputs"]]
        self.image_size = padded_size(model.data_preprocessor, images)
        self.blocks: list[nn.Module] = []
        groups = optim_wrapper.optimizer.param_groups
        optimised = {parameter for group in groups for parameter in group["params"]}
        self._parameters = {name: p for name, p in model.named_parameters() if p in optimised}
        self._sum = GradientSum(self._parameters, processes)
        self._loss = _Loss(model)
        self._replay: Callable[[], StepResult] | None = None
        self._snapshot = ModelSnapshot(model)
        self._model_changes = 0
        self._uses_graph = True

    def _backward(self, inputs: Tensor, labels: Tensor, fuse: bool = True) -> StepResult:
        # New leaves on the same memory: DDP hooks into the parameters' own, on another stream.
        learning = {name: p for name, p in self._parameters.items() if p.requires_grad}
        leaves = {name: p.detach().requires_grad_() for name, p in learning.items()}
        with self.optim_wrapper.optim_context(self.model):
            stand_ins = {f"model.{name}": leaf for name, leaf in leaves.items()}
            losses = torch.func.functional_call(self._loss, stand_ins, (inputs, labels, fuse))
        loss, logged = self.model.parse_losses(losses)
        loss.backward(inputs=list(leaves.values()))
        return StepResult(
            {name: value.detach() for name, value in logged.items()},
            {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None},
        )

    def _backward_from(self, buffers: PaddedBatch) -> StepResult:
        return self._backward(buffers.inputs(), buffers.labels)

    def _buffers_for(self, part: dict, size: tuple[int, int]) -> PaddedBatch:
        shape = len(part["inputs"]), len(part["inputs"][0]), *size
        buffers = PaddedBatch(self.model.data_preprocessor, shape)
        buffers.load(part)
        return buffers

    def _plain_steps(self, part: dict, size: tuple[int, int]) -> list[StepResult]:
        """By the model's own preprocessor and losses: once as it is, and once with noise."""
        preprocessor = self.model.data_preprocessor
        data = preprocessor(part, training=True)
        labels = torch.stack([sample.gt_sem_seg.data for sample in data["data_samples"]])
        padding = (0, size[1] - labels.shape[3], 0, size[0] - labels.shape[2])
        labels = F.pad(labels, padding, value=preprocessor.seg_pad_val)
        inputs = F.pad(data["inputs"], padding, value=preprocessor.pad_val)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        results = []
        for images in (inputs, with_rounding_noise(inputs)):
            with leaving_no_trace(self.model):
                results.append(self._backward(images, labels, fuse=False))
        return results

    def _capture_and_check(self, part: dict) -> None:
        self.release()
        size = padded_size(self.model.data_preprocessor, part["inputs"])
        self.image_size = max(self.image_size[0], size[0]), max(self.image_size[1], size[1])
        try:
            plain, noisy = self._plain_steps(part, self.image_size)
            buffers = self._buffers_for(part, self.image_size)
            with leaving_no_trace(self.model), compiled(self.blocks):
                replay = capture(partial(self._backward_from, buffers), self.model)
            with leaving_no_trace(self.model):
                require_same_step(replay(), plain, noisy)
        except (CannotCapture, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:  # from the compiler, from CUDA or from the model's own code
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise CannotCapture(f"recording it failed ({cause})") from error
        self._buffers = buffers
        self._replay = replay
        self._snapshot = ModelSnapshot(self.model)

    def release(self) -> None:
        """Give the graph's memory back. The next step records it again."""
        self._replay = None

    def _split_further(self) -> bool:
        sizes = [size for size in range(1, self.part_size) if self.batch_size % size == 0]
        if not sizes:
            return False
        self.part_size = sizes[-1]
        self.release()
        _warn(f"The GPU ran out of memory, so a batch now runs in parts of {self.part_size}.")
        return True

    def prepare(self, batch: dict, compile_blocks: bool) -> None:
        """Record the graph and check it on ``batch``, or raise ``CannotCapture``."""
        self.blocks = compilable_blocks(self.model.backbone) if compile_blocks else []
        while True:
            try:
                return self._capture_and_check(_part_of(batch, 0, self.part_size))
            except torch.cuda.OutOfMemoryError:
                if not self._split_further():
                    raise

    def seconds_per_batch(self) -> float:
        assert self._replay is not None
        device_type = self._buffers.images.device.type
        with leaving_no_trace(self.model):
            synchronize(device_type)
            start = time.perf_counter()
            for _ in range(TIMED_REPLAYS):
                self._replay()
            synchronize(device_type)
            seconds = (time.perf_counter() - start) / TIMED_REPLAYS
        return seconds * self.batch_size / self.part_size

    def _update_graph(self, part: dict) -> None:
        try:
            if not self._snapshot.is_current():
                self.release()
                self._model_changes += 1
                if self._model_changes > MAX_MODEL_CHANGES:
                    raise CannotCapture("a hook keeps changing the model")
            if self._replay is None:
                self._capture_and_check(part)
        except CannotCapture as reason:
            self._uses_graph = False
            _warn(f"The run goes on without a CUDA graph, because {reason}.")

    def _run_part(self, part: dict) -> StepResult:
        if self._uses_graph and len(part["inputs"]) == self.part_size:
            self._update_graph(part)
        if self._replay is not None and self._buffers.fits(part):
            self._buffers.load(part)
            return self._replay()
        size = padded_size(self.model.data_preprocessor, part["inputs"])
        return self._backward_from(self._buffers_for(part, size))

    def _add_part(self, part: dict, share: float, logged: dict[str, Tensor]) -> None:
        result = self._run_part(part)
        self._sum.add(result.gradients, self.optim_wrapper.scale_loss(share))
        values = share * torch.stack([value.float() for value in result.logged.values()])
        for name, value in zip(result.logged, values, strict=True):
            logged[name] = logged[name] + value if name in logged else value

    def _update_weights(self, logged: dict[str, Tensor]) -> None:
        wrapper = self.optim_wrapper
        device = self.model.data_preprocessor.device.type
        self._sum.give_to_parameters(
            isinstance(wrapper, FastOptimWrapper) and supports_bf16(device)
        )
        # The wrapper would clip too, but it waits for the GPU to log the norm.
        clipping = wrapper.clip_grad_kwargs
        if clipping:
            norm = wrapper.clip_func(list(self._parameters.values()), **clipping)
            if norm is not None:
                logged[wrapper.grad_name] = norm
        wrapper.clip_grad_kwargs = None
        try:
            wrapper.step()
        finally:
            wrapper.clip_grad_kwargs = clipping
        for parameter in self._parameters.values():
            parameter.grad = None
        self._sum.clear()

    def __call__(self, batch: dict) -> dict[str, Tensor]:
        logged: dict[str, Tensor] = {}
        total = len(batch["inputs"])
        done = 0
        while done < total:
            part = _part_of(batch, done, self.part_size)
            try:
                self._add_part(part, len(part["inputs"]) / total, logged)
                done += len(part["inputs"])
            except torch.cuda.OutOfMemoryError:
                if not self._split_further():
                    raise
        self.optim_wrapper._inner_count += 1  # as its own `backward` does
        if self.optim_wrapper.should_update():
            self._update_weights(logged)
        return logged
