"""Hooks that stop a run before it can give a wrong number. They work under any runner."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import HOOKS

from .. import weights
from ..console import say_notes
from ..data import LabelledFolder, SceneDataset
from ..data.check import Report, check_dataset, is_checkable
from ..data.masks import VOID
from ..data.members import member_datasets
from ..data.problems import DataProblem, refuse
from ..data.splits import without_copies
from ..data.survey import Facts
from ..errors import InputError
from ..files import text_digest
from .loop import LossReaderHook
from .ranks import on_first_rank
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


def check_data(model: BaseModel, dataset: Any, metrics: Sequence = ()) -> Iterator[Report]:
    """A data set of another kind than masks may have a ``check(model)`` of its own."""
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    for member in member_datasets(dataset):
        if hasattr(member, "check"):
            yield member.check(model)
        elif is_checkable(member):
            report = check_dataset(member, ignore_index=getattr(head, "ignore_index", VOID))
            report.problems += config_problems(model, member, metrics)
            yield report


def facts_of(model: BaseModel, dataset: Any) -> list[Facts]:
    return [item for report in check_data(model, dataset) for item in report.facts]


def unleaked(model: BaseModel, val: Any, train: Any, notes: list[str]) -> list[int] | None:
    """The indices in ``val`` of the images that ``train`` lacks, if that is not all of them.

    A ``LabelledFolder`` sees to this itself, and a public benchmark keeps its published split.
    """
    if not is_checkable(val) or isinstance(val, LabelledFolder) or val.METAINFO.get("classes"):
        return None
    facts = facts_of(model, val)
    kept = without_copies(facts, facts_of(model, train), ("validation", "training"), notes)
    left_out = {item.sample.image for item in facts} - {item.sample.image for item in kept}
    paths = (val.get_data_info(index)["img_path"] for index in range(len(val)))
    return [index for index, path in enumerate(paths) if path not in left_out] if left_out else None


def fingerprint(facts: Sequence[Facts]) -> list[str]:
    """For each image, eight digits of its pixels' digest and four of its name's."""
    names = (item.sample.name.rpartition("/")[2] for item in facts)
    return [f.digest[:8] + text_digest(name)[:4] for f, name in zip(facts, names, strict=True)]


def _compare_data(before: Sequence[str] | None, now: Sequence[str]) -> list[str]:
    if not (before and now):
        return []
    kept = len(set(before).intersection(now))
    if 2 * kept < len(set(before)):
        raise InputError(
            f"The run trained on other data: only {kept} of its {len(before)} images are in "
            "train_dataloader's data_root now. Choose another --work-dir, and see --fine-tune."
        )
    changed = (
        f"The training data had {len(before)} images, and has {len(now)}, {kept} of them the same"
    )
    return [changed] * (set(before) != set(now))


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Reads all data before training or testing starts, unless it is unchanged since last read."""

    priority = "HIGHEST"

    def before_run(self, runner: Runner) -> None:
        """Ahead of the weights, which may take long to download."""
        training = isinstance(runner._train_loop, BaseLoop) and not isinstance(
            runner._test_loop, BaseLoop
        )
        loops = (runner._train_loop, runner._val_loop, runner._test_loop)
        built = [loop for loop in loops if isinstance(loop, BaseLoop)]
        earlier = getattr(getattr(runner, "plan", None), "earlier", None)

        def check() -> tuple[list[str], list[str]]:
            reports = []
            for loop in built:
                metrics = loop.evaluator.metrics if hasattr(loop, "evaluator") else ()
                reports.append([*check_data(bare_model(runner), loop.dataloader.dataset, metrics)])
            refuse([problem for part in reports for r in part for problem in r.problems])
            notes = [note for part in reports for report in part for note in report.notes]
            marks = fingerprint([f for r in reports[0] for f in r.facts]) if training else []
            return notes + _compare_data(
                earlier and earlier.meta.get("data_fingerprint"), marks
            ), marks

        notes, marks = on_first_rank(check)
        if training and hasattr(runner, "facts"):
            runner.facts["data_fingerprint"] = marks
        runner.data_notes = list(dict.fromkeys([*getattr(runner, "data_notes", ()), *notes]))
        runner.logger.info("\n".join(["The data is checked.", *runner.data_notes]))
        say_notes(runner.data_notes)


@HOOKS.register_module()
class CheckpointFitHook(Hook):
    """Under mmengine's runner, refuses the checkpoints that ``SafeRunner`` would."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if hasattr(runner, "plan"):
            return
        training = isinstance(runner._train_loop, BaseLoop)
        loop = runner._train_loop if training else runner._test_loop
        meta = (
            getattr(loop.dataloader.dataset, "metainfo", {}) if isinstance(loop, BaseLoop) else {}
        )
        state = checkpoint.get("state_dict", checkpoint)
        state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
        content = {"state_dict": state, "meta": checkpoint.get("meta", {})}
        weights.fitted_state(
            bare_model(runner),
            weights.Checkpoint("The checkpoint", Path(), content),
            weights.START if training and not runner._resume else weights.TEST,
            runner.cfg.to_dict(),
            meta.get("classes"),
        )


@HOOKS.register_module()
class FiniteLossHook(LossReaderHook):
    """Stops at a loss that is not finite, before the checkpoint hook can save its effects.

    In fp16 the loss scaler skips such a step, so only a long row of them ends the run.
    """

    priority = "HIGHEST"
    MOST_OVERFLOWS = 50

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self._skips, self._overflows = scaler is not None and scaler.is_enabled(), 0
        # An overflow in the forward pass reaches BatchNorm's statistics, which no scaler guards.
        self._statistics = [
            b for b in runner.model.buffers() if self._skips and b.is_floating_point()
        ]
        self._intact = [buffer.clone() for buffer in self._statistics]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        if not outputs or "loss" not in outputs:
            return
        finite = bool(torch.isfinite(outputs["loss"]).all())
        self._overflows = 0 if finite else self._overflows + 1
        if self._statistics:
            pair = (self._intact, self._statistics) if finite else (self._statistics, self._intact)
            torch._foreach_copy_(*pair)
        # A rank that stops alone still stops the job: torchrun ends the others.
        if self._overflows > self.MOST_OVERFLOWS * self._skips:
            iteration = (
                runner.iter + 1
                if isinstance(runner.train_loop, EpochBasedTrainLoop)
                else batch_idx + 1
            )
            raise InputError(
                f"The loss is {float(outputs['loss'].detach())} at iteration {iteration}. "
                "Training has stopped, and saved checkpoints are intact. Try a lower learning rate."
            )


@HOOKS.register_module()
class SameBuffersHook(Hook):
    """Validates on every rank with the BatchNorm statistics of rank 0, which are the ones saved."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
