"""Stopping a run before its data can give a wrong number."""

from collections.abc import Sequence
from typing import NamedTuple

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from mmseg.registry import HOOKS

from mmseg_moe.datasets.analysis.check import CheckResult
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.utils.cache import text_digest
from mmseg_moe.utils.console import say_notes
from mmseg_moe.utils.errors import InputError

from ..check_data import check_data
from ..first_rank import on_first_rank
from ..loops import CrossValidationLoop
from ..run_state import state_of
from ..unwrap import unwrap_model


def fingerprint(samples: Sequence[SampleStats]) -> list[str]:
    """For each image, eight digits of its pixels' digest and four of its name's."""
    return [s.digest[:8] + text_digest(s.sample.name.rpartition("/")[2])[:4] for s in samples]


def _compare_data(before: Sequence[str] | None, now: Sequence[str]) -> list[str]:
    if not (before and now):
        return []
    kept = len(set(before).intersection(now))
    if 2 * kept < len(set(before)):
        raise InputError(
            f"The run trained on other data: only {kept} of its {len(before)} images are in "
            "train_dataloader's data_root now. Choose another --work-dir, and see --fine-tune."
        )
    if set(before) == set(now):
        return []
    return [
        f"The training data had {len(before)} images, and has {len(now)}, {kept} of them the same"
    ]


class _Findings(NamedTuple):
    notes: list[str]
    fingerprint: list[str]
    val_digest: str
    held_out: list[str]
    folds: dict[str, int]


def _check_loops(runner: Runner) -> _Findings:
    loops = {"train": runner._train_loop, "val": runner._val_loop, "test": runner._test_loop}
    results: dict[str, list[CheckResult]] = {split: [] for split in loops}
    for split, loop in loops.items():
        if isinstance(loop, BaseLoop):  # or else it is not built, since it will not run
            metrics = () if split == "train" else loop.evaluator.metrics
            results[split] += check_data(unwrap_model(runner), loop.dataloader.dataset, metrics)
    every = [result for parts in results.values() for result in parts]
    raise_problems([problem for result in every for problem in result.problems])
    notes = [note for result in results["train"] if result.index for note in result.index.summary()]
    notes += [note for result in every for note in result.notes]
    train = [stats for result in results["train"] for stats in result.samples]
    in_folds = any(result.index and result.index.folds for result in results["val"])
    if in_folds and any(stats.model_labelled for stats in train):
        notes.append(
            "The score may be far too high: a model that drew the model-labelled images passes on "
            "what it learnt from the scored ones. Correct those labels, or `test` on new images"
        )
    marks = fingerprint(train)
    notes += _compare_data(state_of(runner).resumed_meta.get("data_fingerprint"), marks)
    val = [
        (result.pixels, [(stats.digest, stats.label_digest) for stats in result.samples])
        for result in results["val"]
    ]
    held_out = [stats for result in results["val"] for stats in result.samples]
    for result in results["val"]:
        if result.index:
            held_out += result.index.splits["val"] + result.index.splits["test"]
    folds = {}
    if not isinstance(loops["val"], CrossValidationLoop):  # or else no expert is blind
        for index in (result.index for result in results["val"] if result.index):
            folds.update(index.folds_by_digest())
    held_marks = sorted({stats.digest[:8] for stats in held_out})
    return _Findings(notes, marks, text_digest(val), held_marks, folds)


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Reads all data before training or testing starts, unless it is unchanged since last read."""

    priority = "HIGHEST"

    def before_run(self, runner: Runner) -> None:
        """Ahead of the backbone's weights, which may take long to download."""
        findings = on_first_rank(lambda: _check_loops(runner))
        state = state_of(runner)
        state.val_digest = findings.val_digest
        state.checkpoint_meta["data_fingerprint"] = findings.fingerprint
        state.checkpoint_meta["held_out_fingerprint"] = findings.held_out
        state.checkpoint_meta["folds"] = findings.folds
        state.data_notes = list(dict.fromkeys(findings.notes + state.data_notes))
        runner.logger.info("\n".join(["The data is checked.", *state.data_notes]))
        say_notes(state.data_notes)
