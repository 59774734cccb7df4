"""mmengine's runner, made to carry out a plan."""

import copy
import logging
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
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
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from mmseg_moe.checkpoint import RESUME, TEST, Checkpoint, LoadPolicy, load, read_checkpoint
from mmseg_moe.checkpoint.pretrained import init_weights_checked, skip_pretrained
from mmseg_moe.compat.layers import tolerate_lone_values
from mmseg_moe.compat.workers import protect_workers
from mmseg_moe.datasets.folder_scan import is_data
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.labelled_folder import share_index
from mmseg_moe.evaluation.selection import Selection
from mmseg_moe.utils import InputError, building_from_config
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.console import close_bars, silence

from .hooks.checkpoint import write_checkpoint
from .hooks.interrupt import saving_on_signals
from .loader_defaults import with_loader_defaults
from .loops.resumable_loop import loop_notes
from .optimizers.fast_optim_wrapper import precision_of
from .process_group import on_first_rank, wrap_for_cpu
from .records import RunRecords
from .resolve import STARTS, resolve
from .resume import ResumeState, advance_schedulers, restore_optimizer
from .run_state import ResolvedRun, claim_work_dir, read_once, state_of, store_plan, unwrap_model
from .scoring import ScoringEvaluator, SelectedImages

# Warnings that say nothing about a user's run. The log file has them, with all else.
_MMENGINE_NOISE = re.compile(
    "will be deprecated|is the alias of|Advance dataloader|do not match exactly|prefix is not set"
    "|init_weights of .* more than once|Failed to search registry|since its requires_grad"
)


def _worth_showing(record: logging.LogRecord) -> bool:
    if record.module == "early_stopping_hook":  # it says why the run ends
        return True
    return record.levelno >= logging.WARNING and not _MMENGINE_NOISE.search(record.getMessage())


class _KeepingDataset(dict):
    """A loader's config. mmengine copies it, and a data set that is built must stay as it is."""

    def __deepcopy__(self, memo: dict) -> dict:
        if not isinstance(self["dataset"], dict):
            memo[id(self["dataset"])] = self["dataset"]
        return copy.deepcopy(dict(self), memo)


def _own_copy(loader: Any) -> Any:
    """A loader's config is a part of the run's, which is stored as it was given."""
    return copy.deepcopy(_KeepingDataset(loader)) if isinstance(loader, dict) else loader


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

    plan: ResolvedRun
    index: DatasetIndex | None = None
    _train_dataloader: Any
    _val_dataloader: Any
    _test_dataloader: Any
    _has_loaded: bool
    _training = False

    @classmethod
    def from_cfg(cls, cfg: Config) -> "SafeRunner":
        return cls.from_plan(resolve(cfg))

    @classmethod
    def from_plan(cls, plan: ResolvedRun, index: DatasetIndex | None = None) -> "SafeRunner":
        """``index`` is that of the config's data, if the command has built it already."""
        runner = super().from_cfg(plan.cfg)
        runner.plan = state_of(runner).plan = plan
        runner.index = index
        return runner

    def for_same_data(self, cfg: Config) -> "SafeRunner":
        """Return a runner for another config, which shares this one's index."""
        return self.from_plan(resolve(cfg), self.index)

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

    @cached_property
    def records(self) -> RunRecords:
        return RunRecords(self)

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        if not self._training:
            if self._load_from:
                self.load_checkpoint(self._load_from)
            return
        state_of(self).checkpoint_meta.update(on_first_rank(self.records.checkpoint_meta))
        start = self.plan.earlier.checkpoint if self.plan.earlier else self.records.parent
        if start is not None:
            if self.plan.earlier:
                self._load(start, RESUME)
                self._resume_from(start.content)
            else:
                self._load(start, STARTS[str(self.plan.start)])
                self.train_loop._iter = self.plan.first_step
                advance_schedulers(self)
            start.content = {"meta": start.meta}  # the tensors are not needed again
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
        loaders = [*map(_own_copy, (self._train_dataloader, self._val_dataloader))]
        self.index = share_index(loaders, self.records.at_start, self.index)
        self._train_dataloader, self._val_dataloader = loaders
        if isinstance(self._train_dataloader, dict) and "batch_size" in self._train_dataloader:
            share, rest = divmod(self.plan.total_batch, self.world_size)
            size = share + 1 if self.rank < rest else share
            self._train_dataloader = {**self._train_dataloader, "batch_size": size}
        self._train_dataloader = with_loader_defaults(self._train_dataloader, training=True)
        return super().build_train_loop(loop)

    def _scoring_loop(self, build: Callable[[], Any], split: str, choose: Callable | None) -> Any:
        """Build a loop over the images that ``choose`` selects, with a ``ScoringEvaluator``."""
        loader = getattr(self, f"_{split}_dataloader")
        selection = Selection()
        if choose and isinstance(loader, dict) and isinstance(loader["dataset"], dict):
            settings = dict(loader["dataset"])
            most = settings.pop("most", None) if "index" in settings else None
            dataset = DATASETS.build(settings)
            selection = on_first_rank(lambda: choose(read_once(self, dataset), most))
            state_of(self).data_notes += selection.notes()
            if selection.left_out or selection.is_out_of_fold or getattr(dataset, "folds", None):
                dataset = SelectedImages(dataset, selection)
            setattr(self, f"_{split}_dataloader", {**loader, "dataset": dataset})
        loop = build()
        model = unwrap_model(self)
        claims = model.decode_head.claims if self.cfg.get("grow_from") else None
        loop.evaluator = ScoringEvaluator(loop, selection, claims)
        return loop

    @building_from_config()
    def build_val_loop(self, loop: Any) -> Any:
        choose = self.records.select_for_validation if self._training else None
        return self._scoring_loop(partial(super().build_val_loop, loop), "val", choose)

    @building_from_config()
    def build_test_loop(self, loop: Any) -> Any:
        choose = None
        if not self._training:
            self._test_dataloader = _own_copy(self._test_dataloader)
            # A further folder may correct the labels that are scored.
            trained = copy.deepcopy(list(dataset_configs(self.cfg, ("train",))))
            more = [d for d in trained if d.get("split") == "more" and is_data(d["data_root"])]
            loaders = [self._test_dataloader, *more]
            self.index = share_index(loaders, self.records.tested, self.index)
            choose = self.records.select_for_test
        return self._scoring_loop(partial(super().build_test_loop, loop), "test", choose)

    @building_from_config()
    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        try:
            return super().build_optim_wrapper(optim_wrapper)
        except NotImplementedError as error:
            raise InputError(
                "MMSeg's layer-wise decay knows only ConvNeXt, BEiT and MAE. Drop the constructor, "
                "and give each block its rate in paramwise_cfg. For DINOv2: "
                "custom_keys={f'.layer.{n}.': dict(lr_mult=0.9 ** (12 - n)) for n in range(12)}"
            ) from error

    build_param_scheduler = building_from_config()(Runner.build_param_scheduler)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        if not isinstance(dataloader, dict):
            return dataloader
        loader = Runner.build_dataloader(_KeepingDataset(dataloader), *args, **kwargs)
        return protect_workers(loader)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":
            return wrap_for_cpu(model, self.cfg.get("find_unused_parameters", False))
        wrapped = super().wrap_model(model_wrapper_cfg, model)
        in_bf16 = get_device() == "cuda" and precision_of(self.cfg, "cuda") == "bf16"
        if isinstance(wrapped, DistributedDataParallel) and in_bf16:
            wrapped.register_comm_hook(None, bf16_compress_hook)  # half of the traffic
        return wrapped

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
    cfg: Config,
    args: dict | None = None,
    earlier: ResumeState | None = None,
    index: DatasetIndex | None = None,
) -> Runner:
    """The config's ``runner_type``, by default ``SafeRunner``. See ``resolve`` for the rest."""
    kind = RUNNERS.get(cfg.get("runner_type") or "SafeRunner")
    if kind is None:
        raise InputError(f"There is no runner_type {cfg.runner_type!r}")
    if not issubclass(kind, SafeRunner):
        return kind.from_cfg(cfg)
    return kind.from_plan(resolve(cfg, args, earlier), index)
