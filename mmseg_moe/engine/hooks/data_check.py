"""Hooks that stop a run before it can give a wrong number. They work under any runner."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import BaseLoop, Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import HOOKS

from mmseg_moe.datasets import LabelledFolder, SceneDataset
from mmseg_moe.datasets.analysis.check import CheckResult, check_dataset, is_checkable
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.analysis.splits import without_copies
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.problems import DataProblem, raise_problems
from mmseg_moe.datasets.wrappers import inner_datasets
from mmseg_moe.utils.console import say_notes
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import text_digest

from ..first_rank import on_first_rank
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


def facts_of(model: BaseModel, dataset: Any) -> list[SampleStats]:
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


def fingerprint(facts: Sequence[SampleStats]) -> list[str]:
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
                reports.append(
                    [*check_data(unwrap_model(runner), loop.dataloader.dataset, metrics)]
                )
            raise_problems([problem for part in reports for r in part for problem in r.problems])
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
