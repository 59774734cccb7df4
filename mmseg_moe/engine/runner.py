"""mmengine's runner, made to carry out a plan."""

import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import broadcast, master_only
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from mmseg.registry import DATASETS, RUNNERS
from torch import nn
from torch.utils.data import DataLoader

from mmseg_moe import checkpoint as weights
from mmseg_moe.checkpoint.pretrained import init_weights_checked, skip_pretrained
from mmseg_moe.compat.batch_norm import tolerate_lone_values
from mmseg_moe.compat.cpu_distributed import wrap_for_cpu
from mmseg_moe.compat.workers import protect_workers
from mmseg_moe.utils.console import close_bars, silence

from .first_rank import on_first_rank
from .hooks.checkpoint import write_checkpoint
from .hooks.data_check import unleaked
from .hooks.interrupt import saving_on_signals
from .loader_defaults import with_loader_defaults
from .loops.resumable_loop import loop_notes
from .resolve import STARTS, Plan, make_plan
from .resume import advance_schedulers, restore_optimizer
from .unwrap import unwrap_model
from .work_dir import claim_work_dir, store_plan

# Warnings that say nothing about a user's run. The log file has them, with all else.
_MMENGINE_NOISE = re.compile(
    "will be deprecated|is the alias of|Advance dataloader|do not match exactly|prefix is not set"
    "|init_weights of .* more than once|Failed to search registry|since its requires_grad"
)


def _worth_showing(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING and not _MMENGINE_NOISE.search(record.getMessage())


@RUNNERS.register_module()
class SafeRunner(Runner):
    """Loses no work, runs no code from a checkpoint, and uses gloo where there is no GPU."""

    plan: Plan
    facts: dict  # what hooks want checkpoints to keep
    data_notes: list[str]
    _train_dataloader: Any
    _val_dataloader: Any
    report: Path | None = None
    _has_loaded: bool
    _training = False

    @classmethod
    def from_cfg(cls, cfg: Config) -> "SafeRunner":
        return cls.from_plan(make_plan(cfg))

    @classmethod
    def from_plan(cls, plan: Plan) -> "SafeRunner":
        runner = super().from_cfg(plan.cfg)
        runner.plan, runner.facts, runner.data_notes = plan, {}, []
        return runner

    def train(self) -> nn.Module:
        self._training = True
        with ExitStack() as stack:
            stack.enter_context(claim_work_dir(self.work_dir, self._resume))
            stack.enter_context(self._console())
            stack.enter_context(saving_on_signals(self))
            tolerate_lone_values(self.model)
            return super().train()  # builds the loops, then calls the next two methods

    def test(self) -> dict:
        with self._console():
            return super().test()

    @contextmanager
    def _console(self) -> Iterator[None]:
        try:
            with silence(self.cfg.get("log_level") == "ERROR"):
                yield
        finally:
            close_bars()

    def _init_model_weights(self) -> None:
        model = unwrap_model(self)
        if self.plan.earlier or self.plan.start:
            skip_pretrained(model)
        init_weights_checked(model, self.cfg.get("allow_partial_pretrained", False))
        for tensor in model.state_dict().values():
            broadcast(tensor)

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        plan = self.plan
        if not self._training:
            if self._load_from:
                self.load_checkpoint(self._load_from)
        elif plan.earlier:
            self._resume_from(self._load(plan.earlier.path, weights.RESUME).content)
        elif plan.start:
            self._load(self.cfg[plan.start], STARTS[plan.start])
            self.train_loop._iter = plan.first_step
            advance_schedulers(self)
        if self._training and not plan.earlier and (teacher := self.cfg.get("taught_by")):
            seen = weights.read_checkpoint(teacher).trained_on
            self.facts.setdefault("inherited_fingerprint", []).extend(seen)
        self._has_loaded = True

    def _load(self, source: str | Path, policy: weights.LoadPolicy) -> weights.Checkpoint:
        checkpoint = weights.read_checkpoint(source)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint.content)
        loader = self.train_dataloader if self._training else self.test_dataloader
        classes = getattr(loader.dataset, "metainfo", {}).get("classes")
        weights.load(unwrap_model(self), checkpoint, policy, self.cfg.to_dict(), classes)
        resumed = checkpoint.meta.get("inherited_fingerprint", [])
        inherited = resumed if policy is weights.RESUME else checkpoint.trained_on
        self.facts["inherited_fingerprint"] = inherited
        self._has_loaded, self.loaded = True, checkpoint.path
        self.logger.info(f"Loaded {checkpoint.path}")
        return checkpoint

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        return self._load(filename, weights.TEST).content

    def _resume_from(self, content: dict) -> None:
        meta = content["meta"]
        self.train_loop._epoch, self.train_loop._iter = meta["epoch"], meta["iter"]
        if meta.get("seed") is not None:
            self._randomness_cfg.update(seed=meta["seed"])
            self.set_randomness(**self._randomness_cfg)
        if "optimizer" in content:
            restore_optimizer(self.optim_wrapper, content["optimizer"])
        advance_schedulers(self, content.get("param_schedulers"))

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        write_checkpoint(self, Path(out_dir, filename), *args, **kwargs)

    def dump_config(self) -> None:
        """Wait for ``call_hook``: a refused run must not replace an earlier run's config."""

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":  # every guard has passed
            store_plan(self.plan, loop_notes(self))

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(self._train_dataloader, dict) and "batch_size" in self._train_dataloader:
            share, rest = divmod(self.plan.total_batch, self.world_size)
            self._train_dataloader = {
                **self._train_dataloader,
                "batch_size": share + (self.rank < rest),
            }
        self._train_dataloader = with_loader_defaults(self._train_dataloader, training=True)
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        loader = self._val_dataloader
        if self._training and isinstance(loader, dict) and isinstance(loader["dataset"], dict):
            data, train = DATASETS.build(loader["dataset"]), self.train_dataloader.dataset
            kept = on_first_rank(lambda: unleaked(unwrap_model(self), data, train, self.data_notes))
            if kept is not None:
                data.get_subset_(kept)
            self._val_dataloader = {**loader, "dataset": data}
        return super().build_val_loop(loop)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        built = Runner.build_dataloader(dataloader, *args, **kwargs)
        return built if built is dataloader else protect_workers(built)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":
            return wrap_for_cpu(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        # Loggers, visualisers and hubs are singletons by name: a second run in one process
        # would write to the first's.
        logger = super().build_logger(*args, **kwargs, name=uuid.uuid4().hex)
        logger.handlers[0].addFilter(_worth_showing)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": uuid.uuid4().hex}
        return super().build_visualizer(visualizer)

    def build_message_hub(self, message_hub: dict | None = None) -> MessageHub:
        return super().build_message_hub({"name": uuid.uuid4().hex})
