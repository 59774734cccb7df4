from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

import torch
from mmengine.dataset import InfiniteSampler
from mmengine.runner import IterBasedTrainLoop, set_random_seed
from mmengine.runner.loops import _InfiniteDataloaderIterator
from mmseg.registry import LOOPS
from torch import Tensor, nn


def _on_cpu(outputs: dict) -> dict:
    """One transfer for all logged values, where each hook's ``item()`` would wait for a GPU."""
    keys = [k for k, v in outputs.items() if isinstance(v, Tensor) and v.numel() == 1]
    if not keys:
        return outputs
    values = torch.stack([outputs[key].detach().float().reshape(()) for key in keys]).cpu()
    return {**outputs, **dict(zip(keys, values, strict=True))}


@LOOPS.register_module()
class ResumableTrainLoop(IterBasedTrainLoop):
    """Resumes by skipping the indices of past batches, where mmengine loads them all again."""

    def batches(self) -> Iterator:
        """The batches from the current step on."""
        loader, sampler = self.dataloader, self.dataloader.sampler
        own_seeds = self.runner._randomness_cfg.get("diff_rank_seed", False)
        if not isinstance(sampler, InfiniteSampler) or not (self._iter or own_seeds):
            return islice(self.dataloader_iterator, self._iter, None)
        # The ranks take turns in one order, so they need one seed for it where their own differ.
        if "seed" not in self.runner.cfg.get("train_dataloader", {}).get("sampler", {}):
            sampler.seed = self.runner.seed - self.runner.rank * own_seeds
        sampler.indices = sampler._indices_of_rank()
        deque(islice(sampler.indices, self._iter * loader.batch_size), maxlen=0)
        # New random numbers too, or the first batches' augmentations would come round again.
        seed = (self.runner.seed + self._iter) % 2**31
        set_random_seed(seed, deterministic=self.runner.deterministic)
        if seed_worker := getattr(loader.worker_init_fn, "seed_worker", loader.worker_init_fn):
            seed_worker.keywords["seed"] = seed
        loader._iterator = None  # persistent workers hold batches from the old position
        return _InfiniteDataloaderIterator(loader)

    def run(self) -> nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        batches = self.batches()
        if self._iter == self._max_iters:
            self._validate()  # the run may have been stopped in its last validation
        while self._iter < self._max_iters and not self.stop_training:
            runner.model.train()
            self.run_iter(next(batches))
            self._decide_current_val_interval()
            if self._iter % self.val_interval == 0 or self._iter == self._max_iters:
                self._validate()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def step(self, data_batch: Any) -> dict:
        return self.runner.model.train_step(data_batch, optim_wrapper=self.runner.optim_wrapper)

    def validating(self) -> AbstractContextManager:
        return nullcontext()

    def _validate(self) -> None:
        if self.runner.val_loop is not None and self._iter >= self.val_begin:
            with self.validating():
                self.runner.val_loop.run()

    def run_iter(self, data_batch: Any) -> None:
        step = {"batch_idx": self._iter, "data_batch": data_batch}
        self.runner.call_hook("before_train_iter", **step)
        outputs = _on_cpu(self.step(data_batch))
        self.runner.call_hook("after_train_iter", **step, outputs=outputs)
        self._iter += 1
