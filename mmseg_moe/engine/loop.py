from collections import deque
from itertools import islice

import mmengine
from mmengine.dataset import InfiniteSampler
from mmengine.runner import IterBasedTrainLoop, set_random_seed
from mmengine.runner.loops import _InfiniteDataloaderIterator
from mmengine.utils import digit_version
from mmseg.registry import LOOPS
from torch import nn

from ..errors import InputError


@LOOPS.register_module()
class ResumableTrainLoop(IterBasedTrainLoop):
    """Resumes by skipping the indices of past batches, where mmengine loads them all again."""

    def run(self) -> nn.Module:
        sampler = self.dataloader.sampler
        if not self._iter or not isinstance(sampler, InfiniteSampler):
            return super().run()

        if digit_version(mmengine.__version__) < (0, 10, 3):  # it does not ask for past batches
            raise InputError(
                "Resuming needs mmengine 0.10.3 or later. Run: pip install -U mmengine"
            )
        sampler.seed = self.runner.seed
        sampler.indices = sampler._indices_of_rank()
        deque(islice(sampler.indices, self._iter * self.dataloader.batch_size), maxlen=0)
        # New random numbers too, or the first batches' augmentations would come round again.
        seed = (self.runner.seed + self._iter) % 2**31
        set_random_seed(seed, deterministic=self.runner.deterministic)
        if self.dataloader.worker_init_fn is not None:
            self.dataloader.worker_init_fn.keywords["seed"] = seed
        self.dataloader._iterator = None  # persistent workers hold batches from the old position
        self.dataloader_iterator = _SkipAhead(self.dataloader, self._iter)
        self.runner.logger.info("Past batches are skipped by index, without being loaded")
        return super().run()


class _SkipAhead(_InfiniteDataloaderIterator):
    """Answers the parent loop's requests for past batches with nothing."""

    def __init__(self, dataloader: object, past_batches: int) -> None:
        super().__init__(dataloader)
        self._past_batches = past_batches

    def __next__(self) -> object:
        self._past_batches -= 1
        return None if self._past_batches >= 0 else super().__next__()
