"""Hooks that stop a run before it can give a wrong number. They work under any runner."""

from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import BaseLoop, Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import HOOKS

from mmseg_moe.datasets import LabelledFolder, SceneDataset
from mmseg_moe.datasets.analysis.check import CheckResult, check_dataset, is_checkable
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.problems import DataProblem, raise_problems
from mmseg_moe.datasets.wrappers import inner_datasets
from mmseg_moe.utils.cache import text_digest
from mmseg_moe.utils.console import say_notes
from mmseg_moe.utils.errors import InputError

from ..first_rank import on_first_rank
from ..leaks import without_leaks
from ..run_state import state_of
from ..unwrap import unwrap_model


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
    void = IGNORE_INDEX if isinstance(dataset, SceneDataset) else main.ignore_index
    voids = {type(part).__name__: getattr(part, "ignore_index", void) for part in (main, *metrics)}
    voids["seg_pad_val"] = getattr(model.data_preprocessor, "seg_pad_val", void)
    for name, value in voids.items():
        if value != void:
            cause = f"void is {void} in the loaded labels, and {name} takes it to be {value}"
            yield DataProblem("config", cause, f"Set it to {void}")


def check_data(model: BaseModel, dataset: Any, metrics: Sequence = ()) -> Iterator[CheckResult]:
    """A data set of another kind than masks may have a ``check(model)`` of its own."""
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    for member in inner_datasets(dataset):
        if hasattr(member, "check"):
            yield member.check(model)
        elif is_checkable(member):
            report = check_dataset(member, ignore_index=getattr(head, "ignore_index", IGNORE_INDEX))
            report.problems += config_problems(model, member, metrics)
            yield report


def _samples_of(model: BaseModel, dataset: Any) -> list[SampleStats]:
    return [stats for result in check_data(model, dataset) for stats in result.samples]


def sound_val_indices(
    model: BaseModel, val: Any, train: Any, trained_on: Set[str]
) -> tuple[list[int] | None, list[str]]:
    """The indices in ``val`` to score, if not all, and notes on the others.

    A public benchmark keeps its published split.
    """
    notes: list[str] = []
    if not is_checkable(val) or val.METAINFO.get("classes"):
        return None, notes
    samples = _samples_of(model, val)
    training = _samples_of(model, train)
    if isinstance(val, LabelledFolder):  # it has left out the copies of its own training images
        own = {stats.sample.image for stats in val.index.splits["train"]}
        training = [stats for stats in training if stats.sample.image not in own]
    kept = without_leaks(samples, training, trained_on, notes)
    left_out = {stats.sample.image for stats in samples} - {stats.sample.image for stats in kept}
    if not left_out:
        return None, notes
    paths = (val.get_data_info(index)["img_path"] for index in range(len(val)))
    return [index for index, path in enumerate(paths) if path not in left_out], notes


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
    marks = fingerprint([stats for result in results["train"] for stats in result.samples])
    notes += _compare_data(state_of(runner).resumed_meta.get("data_fingerprint"), marks)
    val = [
        (result.pixels, [(stats.digest, stats.label_digest) for stats in result.samples])
        for result in results["val"]
    ]
    return _Findings(notes, marks, text_digest(val))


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
        state.data_notes = list(dict.fromkeys(findings.notes + state.data_notes))
        runner.logger.info("\n".join(["The data is checked.", *state.data_notes]))
        say_notes(state.data_notes)
