from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import all_gather_object
from mmengine.runner import Runner
from mmseg.registry import LOOPS
from torch import nn

from mmseg_moe.utils import say

from ..fast_step.check import find_obstacle
from ..fast_step.cuda_graph import CannotCapture, compilable_blocks
from ..fast_step.step import FastStep
from ..optimizers.fast_optim_wrapper import can_fuse, fused_groups, prepare_state_for_fusing
from ..run_state import unwrap_model
from .device_crops import DeviceCrops
from .resumable_loop import ResumableTrainLoop

SIZED_IMAGES = 64  # the largest of this many crops sets the size of the graph's buffers
COMPILE_SECONDS = 60
COMPILE_SAVING = 0.3  # the share of a step's time


def _on_gpu() -> bool:
    return get_device() == "cuda"


@LOOPS.register_module()
class FastTrainLoop(ResumableTrainLoop):
    """Trains at a GPU's own speed. On a CPU it is ``ResumableTrainLoop``.

    The forward and backward passes are replayed as a CUDA graph, and the optimiser is fused. The
    graph must first give the plain step's loss and gradients. If it does not, or cannot be built,
    the run takes the plain step and says why.

    Args:
        compile: Whether to compile the backbone's blocks. By default, only if the run is long
            enough to repay it.
    """

    def __init__(
        self, runner: Runner, dataloader: Any, *, compile: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(runner, dataloader, **kwargs)
        self.compile = compile
        self.fast_step: FastStep | None = None
        self._fuses_optimizer = False

    def batches(self) -> Iterator:
        if not _on_gpu() or self._iter >= self._max_iters:
            return super().batches()
        optimizer = getattr(self.runner.optim_wrapper, "optimizer", None)
        self._fuses_optimizer = can_fuse(optimizer)
        if self._fuses_optimizer:
            prepare_state_for_fusing(self.runner.optim_wrapper.optimizer)

        crops = DeviceCrops.if_possible(self.runner, self.dataloader, self._max_iters - self._iter)
        if crops is None:
            batches = super().batches()
        else:
            self.notes["Crops"] = "drawn on the GPU, which holds the images"
            batches = crops.batches(self.seek_sampler(), self._iter)
        first = list(islice(batches, -(-SIZED_IMAGES // (self.dataloader.batch_size or 1))))
        self.notes["Step"] = self._choose_step(first)
        self.runner.logger.info(f"The step is {self.notes['Step']}.")
        return chain(first, batches)

    def _choose_step(self, batches: list[dict]) -> str:
        """Set ``fast_step`` if every process can take it, and return a description."""
        obstacle = find_obstacle(self.runner)
        if obstacle is None:
            model = unwrap_model(self.runner).train()
            step = FastStep(model, self.runner.optim_wrapper, batches, self.runner.world_size)
            try:
                step.prepare(batches[0], compile_blocks=False)
            except CannotCapture as reason:
                obstacle = str(reason)
        obstacle = next(filter(None, all_gather_object(obstacle)), None)
        if obstacle is not None:
            return f"plain, because {obstacle}"
        self.fast_step = step
        compiling = "; ".join(sorted(set(all_gather_object(self._compile(step, batches[0])))))
        height, width = step.image_size
        graph = f"a CUDA graph on {width}×{height} crops"
        return f"{graph}, checked against the plain step; {compiling}"

    def _compile(self, step: FastStep, batch: dict) -> str:
        """Compile where that pays, by the slowest process's time, and return a description."""
        if self.compile is False:
            return "not compiled"
        if not compilable_blocks(step.model.backbone):
            return "it has no blocks that this torch can compile"
        seconds = max(all_gather_object(step.seconds_per_batch()))
        saving = COMPILE_SAVING * seconds * (self._max_iters - self._iter)
        if saving < COMPILE_SECONDS and not self.compile:
            return "not compiled, since the run is too short to repay that"
        say("Compiling the backbone's blocks. This can take a minute the first time.")
        try:
            step.prepare(batch, compile_blocks=True)
        except CannotCapture as reason:
            step.prepare(batch, compile_blocks=False)
            return f"not compiled, because {reason}"
        return "the backbone's blocks are compiled"

    def step(self, data_batch: Any) -> dict:
        wrapper = self.runner.optim_wrapper
        with fused_groups(wrapper.optimizer) if self._fuses_optimizer else nullcontext():
            if self.fast_step is None:
                return super().step(data_batch)
            return self.fast_step(data_batch)

    def enter_training_mode(self) -> None:
        # In a deep model, `train()` takes a good part of a fast step's time.
        if self.fast_step is None or not self.fast_step.model.training:
            super().enter_training_mode()

    def validating(self) -> AbstractContextManager:
        if self.fast_step is not None and torch.cuda.is_available():
            free, total = torch.cuda.mem_get_info()
            # Validation cannot use the graph's memory, and the last one may train other models.
            if free < total / 4 or self._iter == self._max_iters:
                self.fast_step.release()
        return super().validating()

    def run(self) -> nn.Module:
        try:
            return super().run()
        finally:
            if self.fast_step is not None:
                self.fast_step.release()
