"""Scoring every training image, where no part of the model is blind to it."""

import copy
import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner, ValLoop
from mmengine.visualization import Visualizer
from mmseg.registry import LOOPS
from torch import nn

from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.utils import InputError, Stopped, command, say
from mmseg_moe.utils.config import dataset_configs

from ..loader_defaults import with_loader_defaults
from ..run_state import unwrap_model
from ..schedules import scale_schedule


@contextmanager
def _keeping_current_instances() -> Iterator[None]:
    """mmengine logs to whichever logger, hub and visualiser were made last."""
    kinds = (MMLogger, MessageHub, Visualizer)
    before = [set(kind._instance_dict) for kind in kinds]
    try:
        yield
    finally:
        for kind, names in zip(kinds, before, strict=True):
            for name in set(kind._instance_dict) - names:
                del kind._instance_dict[name]


@LOOPS.register_module()
class CrossValidationLoop(ValLoop):
    """Validation for a ``LabelledFolder`` with ``folds``, under any model.

    Once the run has trained on all images, this trains the same config a few times more, each time
    without some folds. Each image is scored by the model that never saw it. Those models are not
    saved, and their score stands for the run's.

    Args:
        runs: 4 leaves out one fold at a time, and 2 leaves out two.
        length: Their steps, as a share of the run's.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        *,
        runs: int = FOLDS,
        length: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(runner, with_loader_defaults(dataloader, training=False), **kwargs)
        if not hasattr(runner, "for_same_data"):
            raise InputError("CrossValidationLoop needs runner_type = 'SafeRunner'")
        if not (2 <= runs <= FOLDS and length > 0):
            raise InputError(f"CrossValidationLoop takes 2 to {FOLDS} runs, of a length above 0")
        self.runs = runs
        self.length = length
        self._blind_models: dict[int, Any] = {}

    def _config_without(self, folds: list[int], work_dir: str) -> Config:
        cfg = copy.deepcopy(self.runner.cfg)
        scale_schedule(cfg, max(1, round(self.length * self.runner.max_iters)))
        for dataset in dataset_configs(cfg, ("train",)):
            if dataset.get("folds") is not None or dataset.get("split") == "more":
                dataset.without_folds = folds
        for split in ("val", "test"):
            cfg.update({f"{split}_{part}": None for part in ("cfg", "dataloader", "evaluator")})
        cfg.default_hooks.update(checkpoint=None, report=None, gate_monitor=None, data_check=None)
        cfg.default_hooks.update(detail=None, familiarity=None)
        cfg.visualizer = {"type": "SegLocalVisualizer", "vis_backends": []}
        cfg.update(work_dir=work_dir, resume=False, log_level="ERROR")
        return cfg

    def _train_without(self, folds: list[int]) -> nn.Module:
        with tempfile.TemporaryDirectory() as work_dir, _keeping_current_instances():
            runner = self.runner.for_same_data(self._config_without(folds, work_dir))
            try:
                runner.train()
            finally:
                for handler in runner.logger.handlers:  # Windows cannot remove an open file
                    handler.close()
        model = unwrap_model(runner).eval()
        # The score is of the weights that would be saved, which a hook such as EMAHook replaces.
        checkpoint = {"state_dict": model.state_dict(), "meta": {}}
        runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        model.zero_grad(set_to_none=True)
        model.router = getattr(unwrap_model(self.runner), "router", None)  # one share for all
        return model

    def _train_blind_models(self) -> None:
        scored = set(self.evaluator.selection.folds.values())
        every = [list(range(run, FOLDS, self.runs)) for run in range(self.runs)]
        parts = [folds for folds in every if scored.intersection(folds)]
        for number, folds in enumerate(parts, 1):
            say(f"Cross-validation: training model {number} of {len(parts)}")
            self._blind_models.update(dict.fromkeys(folds, self._train_without(folds)))
            gc.collect()  # a runner refers to itself, and holds its optimiser

    def run(self) -> dict:
        if self.runner.iter < self.runner.max_iters:
            return {}
        try:
            self._train_blind_models()
            return super().run()
        except Stopped as stop:
            again = command("train", "--work-dir", self.runner.cfg.work_dir, "--resume")
            message = f"The model is trained and saved, but has no score yet. To go on:\n  {again}"
            raise Stopped(stop.signal, message) from None

    def predict(self, data_batch: dict) -> list:
        outputs = []
        for image, sample in zip(data_batch["inputs"], data_batch["data_samples"], strict=True):
            model = self._blind_models.get(sample.get("fold"), self.runner.model)
            outputs += model.val_step({"inputs": [image], "data_samples": [sample]})
        return outputs

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: dict) -> None:
        self.runner.call_hook("before_val_iter", batch_idx=idx, data_batch=data_batch)
        outputs = self.predict(data_batch)
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook(
            "after_val_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )
