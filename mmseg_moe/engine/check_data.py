"""Checking a data set against the model and the metrics that will see it."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import nn

from mmseg_moe.datasets import SceneDataset
from mmseg_moe.datasets.analysis.check import CheckResult, check_dataset, is_checkable
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.datasets.wrappers import inner_datasets


def config_problems(model: nn.Module, dataset: Any, metrics: Sequence) -> Iterator[DataProblem]:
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


def check_data(model: nn.Module, dataset: Any, metrics: Sequence = ()) -> Iterator[CheckResult]:
    """A data set of another kind than masks may have a ``check(model)`` of its own."""
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    for member in inner_datasets(dataset):
        if hasattr(member, "check"):
            yield member.check(model)
        elif is_checkable(member):
            report = check_dataset(member, ignore_index=getattr(head, "ignore_index", IGNORE_INDEX))
            report.problems += config_problems(model, member, metrics)
            yield report
