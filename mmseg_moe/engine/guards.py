"""Hooks that stop a run before it can give a wrong number. They work under any runner."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mmengine.dist import broadcast, broadcast_object_list, is_main_process
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import BaseLoop, Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import HOOKS

from ..checkpoints import require_fit, require_same_head
from ..datasets import ClassFolderDataset, SceneDataset
from ..datasets.check import (
    Report,
    check_class_folders,
    check_dataset,
    is_checkable,
    member_datasets,
)
from ..datasets.masks import VOID
from ..datasets.problems import DataProblem, refuse
from ..errors import InputError
from ..layers import Gate
from .unwrap import bare_model


def config_problems(model: BaseModel, dataset: Any, metrics: Sequence) -> Iterator[DataProblem]:
    """Where the model, the data set and the metrics disagree about classes or void."""
    classes = len(dataset.metainfo.get("classes") or ())
    heads = [module for module in model.modules() if isinstance(module, BaseDecodeHead)]
    if not heads:
        return
    main = heads[0]
    if main.num_classes != classes and (main.num_classes, classes) != (1, 2):
        cause = f"the head has num_classes={main.num_classes} and the data has {classes} classes"
        yield DataProblem("config", cause, "Make them equal")
    void = VOID if isinstance(dataset, SceneDataset) else main.ignore_index
    voids = {type(part).__name__: getattr(part, "ignore_index", void) for part in (main, *metrics)}
    voids["seg_pad_val"] = getattr(model.data_preprocessor, "seg_pad_val", void)
    for name, value in voids.items():
        if value != void:
            cause = f"void is {void} in the loaded labels, and {name} takes it to be {value}"
            yield DataProblem("config", cause, f"Set it to {void}")


def check_data(model: BaseModel, dataset: Any, metrics: Sequence, reuse: bool) -> Iterator[Report]:
    if isinstance(dataset, ClassFolderDataset):
        report = check_class_folders(dataset, reuse=reuse)
        if orphans := [name for name in report.classes if name not in model.classes]:
            cause = f"these classes are in no superclass: {orphans}"
            report.problems.append(DataProblem(dataset.folder, cause, "Add each to one"))
        elif list(report.classes) != model.classes:
            cause = f"its classes are {list(report.classes)}, and the model's are {model.classes}"
            report.problems.append(DataProblem(dataset.folder, cause, "Make them the same"))
        yield report
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    for member in filter(is_checkable, member_datasets(dataset)):
        report = check_dataset(
            member, ignore_index=getattr(head, "ignore_index", VOID), reuse=reuse
        )
        report.problems += config_problems(model, member, metrics)
        yield report


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Reads all data before training or testing starts, unless it passed before unchanged."""

    priority = "HIGHEST"

    def before_train(self, runner: Runner) -> None:
        self._check(runner, [runner.train_loop, runner.val_loop])

    def before_test(self, runner: Runner) -> None:
        self._check(runner, [runner.test_loop])

    def _check(self, runner: Runner, loops: list) -> None:
        problems: list[DataProblem] = []
        for loop in filter(None, loops) if is_main_process() else ():
            metrics = loop.evaluator.metrics if hasattr(loop, "evaluator") else ()
            for report in check_data(bare_model(runner), loop.dataloader.dataset, metrics, True):
                problems += report.problems
        shared = [problems]
        broadcast_object_list(shared)
        refuse(shared[0])


@HOOKS.register_module()
class CheckpointFitHook(Hook):
    """Refuses a checkpoint whose keys, shapes or classes are not those of the run."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        model = bare_model(runner)
        training = isinstance(runner._train_loop, BaseLoop)
        source = checkpoint.get("source", "The checkpoint")
        # A baseline's weights may start any variant, whose gates then begin neutral.
        gates = [
            key
            for name, module in model.named_modules()
            if training and isinstance(module, Gate)
            for key in module.state_dict(prefix=f"{name}.")
        ]
        require_fit(model, checkpoint.get("state_dict", checkpoint), source, optional=gates)
        if not training or getattr(runner, "_resume_from", None):  # starting weights may differ
            require_same_head(
                model, runner.cfg.get("model", {}), checkpoint.get("meta", {}), source
            )

        loop = runner._train_loop if training else runner._test_loop
        saved = (checkpoint.get("meta", {}).get("dataset_meta") or {}).get("classes")
        if saved and isinstance(loop, BaseLoop):
            current = loop.dataloader.dataset.metainfo.get("classes") or saved
            if list(saved) != list(current):
                raise InputError(
                    f"{source} was trained on the classes {list(saved)}, and the data has "
                    f"{list(current)}. To train it on other classes, use --fine-tune."
                )


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops at a loss that is not finite, before the checkpoint hook can save its effects."""

    priority = "HIGHEST"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        if not outputs or "loss" not in outputs:
            return
        # A rank that stops alone still stops the job: torchrun ends the others.
        if not torch.isfinite(outputs["loss"]).all():
            raise InputError(
                f"The loss is {float(outputs['loss'].detach())} at iteration {runner.iter + 1}. "
                "Training has stopped, and saved checkpoints are intact. Try a lower learning rate."
            )


@HOOKS.register_module()
class SameBuffersHook(Hook):
    """Validates on every rank with the BatchNorm statistics of rank 0, which are the ones saved."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
