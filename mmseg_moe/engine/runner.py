"""mmengine's runner, made to carry out a plan."""

import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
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

from mmseg_moe.checkpoint import RESUME, TEST, Checkpoint, LoadPolicy, load, read_checkpoint
from mmseg_moe.checkpoint.lineage import inherited_meta
from mmseg_moe.checkpoint.pretrained import init_weights_checked, skip_pretrained
from mmseg_moe.compat.batch_norm import tolerate_lone_values
from mmseg_moe.compat.cpu_distributed import wrap_for_cpu
from mmseg_moe.compat.workers import protect_workers
from mmseg_moe.datasets.folder_scan import scanning_once
from mmseg_moe.utils.console import close_bars, silence
from mmseg_moe.utils.errors import InputError, building_from_config

from .first_rank import on_first_rank
from .hooks.checkpoint import write_checkpoint
from .hooks.interrupt import saving_on_signals
from .hooks.stages import read_end_of_stage_one
from .leaks import indices_to_score, note_on_true_score, score_by_blind_experts
from .loader_defaults import with_loader_defaults
from .loops.resumable_loop import loop_notes
from .resolve import STARTS, Plan, resolve
from .resume import ResumeState, advance_schedulers, restore_optimizer
from .run_state import state_of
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
    """A runner that loses no work, runs no code from a checkpoint, and needs no GPU.

    Beside mmengine's keys, it reads these from the config.

    Args:
        fine_tune_from, stage_two_from: As the flags of ``mmseg-moe train``.
        grow_from, extend_from, taught_by: The model that ``extend`` or ``distill`` was given.
        total_batch: ``dict(size=8, processes=4)`` keeps the total on any number of processes.
        allow_partial_pretrained: Train even if some layers of the backbone get no weights.
        reasons: Rows for the printed plan.
    """

    plan: Plan
    _train_dataloader: Any
    _val_dataloader: Any
    _test_dataloader: Any
    _has_loaded: bool
    _training = False

    @classmethod
    def from_cfg(cls, cfg: Config) -> "SafeRunner":
        return cls.from_plan(resolve(cfg))

    @classmethod
    def from_plan(cls, plan: Plan) -> "SafeRunner":
        runner = super().from_cfg(plan.cfg)
        runner.plan = state_of(runner).plan = plan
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
            with silence(self.cfg.get("log_level") == "ERROR"), scanning_once():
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

    @cached_property
    def _start(self) -> Checkpoint | None:
        """The weights that training starts from, unless they are the config's initial ones."""
        plan = self.plan
        if plan.earlier:
            return plan.earlier.checkpoint
        if plan.start == "stage_two_from":
            return read_end_of_stage_one(self.cfg.stage_two_from)
        return read_checkpoint(self.cfg[plan.start]) if plan.start else None

    @cached_property
    def _lineage(self) -> dict:
        """What the model owes to those that it is made from."""
        parents = [self._start] if self._start else []
        if self.cfg.get("taught_by") and not self.plan.earlier:
            parents.append(read_checkpoint(self.cfg.taught_by))
        return inherited_meta(parents)

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        if not self._training:
            if self._load_from:
                self.load_checkpoint(self._load_from)
            return
        state_of(self).checkpoint_meta.update(self._lineage)
        if self._start is not None:
            if self.plan.earlier:
                self._load(self._start, RESUME)
                self._resume_from(self._start.content)
            else:
                self._load(self._start, STARTS[str(self.plan.start)])
                self.train_loop._iter = self.plan.first_step
                advance_schedulers(self)
            self._start.content = {"meta": self._start.meta}  # the tensors are not needed again
        self._has_loaded = True

    def _load(self, checkpoint: Checkpoint, policy: LoadPolicy) -> None:
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint.content)
        loader = self.train_dataloader if self._training else self.test_dataloader
        classes = getattr(loader.dataset, "metainfo", {}).get("classes")
        load(unwrap_model(self), checkpoint, policy, self.cfg.to_dict(), classes)
        self._has_loaded = True
        state_of(self).loaded = checkpoint.path
        self.logger.info(f"Loaded {checkpoint.path}")

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        self._load(checkpoint, TEST)
        state_of(self).checkpoint_meta.update(inherited_meta([checkpoint]))
        return checkpoint.content

    def _resume_from(self, content: dict) -> None:
        meta = content["meta"]
        self.train_loop._epoch = meta["epoch"]
        self.train_loop._iter = meta["iter"]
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

    @building_from_config()
    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(self._train_dataloader, dict) and "batch_size" in self._train_dataloader:
            share, rest = divmod(self.plan.total_batch, self.world_size)
            self._train_dataloader = {
                **self._train_dataloader,
                "batch_size": share + 1 if self.rank < rest else share,
            }
        self._train_dataloader = with_loader_defaults(self._train_dataloader, training=True)
        return super().build_train_loop(loop)

    def _without_leaks(self, loader: Any, tested: Checkpoint | None = None) -> Any:
        """A loader's config, with its data set built, less what would flatter the model."""
        if not (isinstance(loader, dict) and isinstance(loader["dataset"], dict)):
            return loader
        dataset = DATASETS.build(loader["dataset"])
        model = unwrap_model(self)
        if tested:
            train = None
            seen = {mark[:8] for mark in tested.trained_on}
            seen -= score_by_blind_experts(model, dataset, tested)
        else:
            train = self.train_dataloader.dataset
            seen = {mark[:8] for mark in self._lineage["inherited_fingerprint"]}
        kept, notes = on_first_rank(lambda: indices_to_score(model, dataset, train, seen))
        if tested:
            notes += note_on_true_score(dataset, tested)
        state_of(self).data_notes += notes
        if kept is not None:
            dataset.get_subset_(kept)
        return {**loader, "dataset": dataset}

    @building_from_config()
    def build_val_loop(self, loop: Any) -> Any:
        if self._training:
            self._val_dataloader = self._without_leaks(self._val_dataloader)
        return super().build_val_loop(loop)

    @building_from_config()
    def build_test_loop(self, loop: Any) -> Any:
        if self._load_from and not self._training:
            tested = read_checkpoint(self._load_from)
            self._test_dataloader = self._without_leaks(self._test_dataloader, tested)
        return super().build_test_loop(loop)

    build_optim_wrapper = building_from_config()(Runner.build_optim_wrapper)
    build_param_scheduler = building_from_config()(Runner.build_param_scheduler)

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


@building_from_config()
def build_runner(
    cfg: Config, args: dict | None = None, earlier: ResumeState | None = None
) -> Runner:
    """The config's ``runner_type``, by default ``SafeRunner``. See ``resolve`` for the rest."""
    kind = RUNNERS.get(cfg.get("runner_type") or "SafeRunner")
    if kind is None:
        raise InputError(f"There is no runner_type {cfg.runner_type!r}")
    if not issubclass(kind, SafeRunner):
        return kind.from_cfg(cfg)
    return kind.from_plan(resolve(cfg, args, earlier))
