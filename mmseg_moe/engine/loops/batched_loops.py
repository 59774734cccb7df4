"""Validation and testing that run images of like sizes together."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.runner import Runner, TestLoop, ValLoop, autocast
from mmseg.registry import LOOPS

from mmseg_moe.models import LeanEncoderDecoder

from ..loader_defaults import with_loader_defaults

# How far a GPU reads ahead to find images of like sizes.
WINDOW_PIXELS = {"cuda": 2**25}
WINDOW_IMAGES = 256


class _BatchedLoop:
    """Metrics and hooks still get the loader's own batches, in the loader's order."""

    MODE: str
    runner: Runner
    dataloader: Any
    evaluator: Any
    fp16: bool

    def __init__(self, runner: Runner, dataloader: Any, *args: Any, **kwargs: Any) -> None:
        dataloader = with_loader_defaults(dataloader, training=False)
        super().__init__(runner, dataloader, *args, **kwargs)  # type: ignore[call-arg]
        self._window: dict[int, dict] = {}
        self._pixels = 0

    def run_iter(self, index: int, data_batch: dict) -> None:
        model = getattr(self.runner.model, "module", self.runner.model)
        returns_labels = isinstance(model, LeanEncoderDecoder) and not model.keep_logits
        has_views = not isinstance(data_batch["inputs"][0], torch.Tensor)  # as in a TTA
        limit = WINDOW_PIXELS.get(get_device())
        if not (limit and returns_labels) or has_views:
            return super().run_iter(index, data_batch)  # type: ignore[misc]
        self.runner.call_hook(f"before_{self.MODE}_iter", batch_idx=index, data_batch=data_batch)
        self._window[index] = data_batch
        for image, sample in zip(data_batch["inputs"], data_batch["data_samples"], strict=True):
            height, width = sample.get("ori_shape", (0, 0))
            self._pixels += max(image[0].numel(), height * width)
        is_last = index + 1 == len(self.dataloader)
        if is_last or self._pixels >= limit or len(self._window) >= WINDOW_IMAGES:
            self._score_window()

    @torch.no_grad()
    def _score_window(self) -> None:
        window = self._window
        self._window = {}
        self._pixels = 0
        keys = ("inputs", "data_samples")
        together = {key: [x for batch in window.values() for x in batch[key]] for key in keys}
        with autocast(enabled=self.fp16):
            results = iter(getattr(self.runner.model, f"{self.MODE}_step")(together))
        for index, batch in window.items():
            outputs = [next(results) for _ in batch["inputs"]]
            self.evaluator.process(data_samples=outputs, data_batch=batch)
            event = f"after_{self.MODE}_iter"
            self.runner.call_hook(event, batch_idx=index, data_batch=batch, outputs=outputs)


@LOOPS.register_module()
class BatchedValLoop(_BatchedLoop, ValLoop):
    """A ``ValLoop`` that, on a GPU, gives a ``LeanEncoderDecoder`` batches of like sizes."""

    MODE = "val"


@LOOPS.register_module()
class BatchedTestLoop(_BatchedLoop, TestLoop):
    """A ``TestLoop`` that, on a GPU, gives a ``LeanEncoderDecoder`` batches of like sizes."""

    MODE = "test"
