"""``compare``: finished runs side by side, or configs that are trained for it."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import DictAction
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.stored_config import stored_config
from mmseg_moe.evaluation.comparison import (
    Variant,
    read_run,
    require_same_images,
    score_notes,
)
from mmseg_moe.evaluation.comparison_files import ComparisonFiles
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.utils import InputError, say_notes, synchronize
from mmseg_moe.utils.config import find_config, flatten

from .arguments import load_config, running_command
from .train_variants import train_variants

RATE = "optim_wrapper.optimizer.lr"
_READ_BY_THE_RUNNER = re.compile(
    r"(model|optim_wrapper|param_scheduler|auto_scale_lr|total_batch"
    r"|\w+_(dataloader|cfg|evaluator|hooks|from))\b"
)


@dataclass(frozen=True)
class Comparison:
    """``evaluation.comparison`` turns the variants into rows."""

    variants: list[Variant]
    table: Path
    page: Path


def compare(
    sources: Sequence[str | Path],
    *,
    out: str | Path | None = None,
    vary: Sequence | None = None,
    rates: Sequence[float] | None = None,
    seeds: int | None = None,
    work_dir: str | Path | None = None,
    jobs: int | None = None,
    max_iters: int | None = None,
    data_root: str | Path | None = None,
    cfg_options: dict | None = None,
) -> Comparison:
    """Compare runs as ``mmseg-moe compare`` does. The first is the baseline.

    Args:
        sources: Work directories, or else configs, which are trained below ``work_dir``.
        out: The table. The page gets the same name.
        vary: A key, and then the values that make the variants of each config.
        rates: Learning rates to try. Each variant is shown at its best.
        seeds: How many runs each config gets.
        jobs: How many runs share a device at once.
        max_iters, data_root, cfg_options: As for ``train``, and for every config.
    """
    given = {"max_iters": max_iters, "data_root": data_root, "cfg_options": cfg_options}
    options = {key: value for key, value in given.items() if value is not None}
    sources = [*map(os.path.expanduser, sources)]
    folders = [source for source in sources if os.path.isdir(source)]
    if folders and len(folders) < len(sources):
        others = [str(source) for source in sources if source not in folders]
        raise InputError(f"{others[0]} is not a work directory, as {folders[0]} is")
    if folders and (seeds or work_dir or jobs or options or vary or rates):
        raise InputError("Finished runs take no option but --out")
    if not folders:
        sources = [find_config(source) for source in sources]
        work_dir = os.path.expanduser(work_dir or "work_dirs/compare")
    files = ComparisonFiles(Path(out or Path(work_dir or ".", "comparison.csv")).expanduser())
    names = _distinct_names(sources)

    with running_command():
        if folders:
            variants = [Variant(n, [read_run(f)]) for n, f in zip(names, folders, strict=True)]
        else:
            trials = {n: {**options, "source": s} for n, s in zip(names, sources, strict=True)}
            trials = _varied(trials, *vary) if vary else trials
            at_rates = [
                _varied({name: trial}, RATE, *rates) if rates else {name: trial}
                for name, trial in trials.items()
            ]
            runs = train_variants(at_rates, Path(str(work_dir)), seeds, jobs)
            variants = [*map(_at_best_rate, runs)]
        require_same_images([run for variant in variants for run in variant.runs])
        for variant in variants:
            _describe_model(variant)
    files.write(variants)
    say_notes(score_notes(variants))
    return Comparison(variants, files.table, files.page.path)


def _varied(trials: dict[str, dict], key: str, *values: object) -> dict[str, dict]:
    """From the options of ``train`` by name, to those with each of a setting's values."""
    values = tuple(DictAction._parse_iterable(v) if isinstance(v, str) else v for v in values)
    if len(set(map(str, values))) < max(len(values), 2) or key in ("randomness.seed", "work_dir"):
        raise InputError(f"Give {key} two or more different values. For seeds, use --seeds.")
    if not _READ_BY_THE_RUNNER.match(key):
        raise InputError(
            f"No run reads {key}. Name the place where its value is used, such as model.… or "
            "train_dataloader.dataset.pipeline.…"
        )
    varied = {}
    for name, options in trials.items():
        cfg = load_config(options["source"], cfg_options=options.get("cfg_options"))
        parent = key.rpartition(".")[0] or key
        if not any(f"{known}.".startswith(f"{parent}.") for known in flatten(cfg.to_dict())):
            raise InputError(f"{options['source']} has no {parent} to vary")
        for value in values:
            changes = {**options.get("cfg_options", {}), key: value}
            varied[f"{name} {key.rpartition('.')[2]}={value}"] = {**options, "cfg_options": changes}
    return varied


def _at_best_rate(runs: dict[str, list[Path]]) -> Variant:
    tried = [Variant(name, [*map(read_run, folders)]) for name, folders in runs.items()]
    best = max(tried, key=lambda variant: np.nan_to_num(variant.values("mIoU").mean()))
    if len(tried) > 1:
        scores = ", ".join(f"{v.name.split()[-1]}: {v.values('mIoU').mean():.2f}" for v in tried)
        best.notes.append(f"{best.name}: These images also chose its rate, from {scores}.")
    return best


def _distinct_names(sources: Sequence[str | Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    paths = [Path(os.path.abspath(source).removesuffix(".py")).parts[1:] for source in sources]
    if len(set(paths)) < len(paths):
        raise InputError("Name each run or config once")
    length = 1
    while len({path[-length:] for path in paths}) < len(paths):
        length += 1
    return ["/".join(path[-length:]) for path in paths]


def _describe_model(variant: Variant) -> None:
    run = variant.runs[0]
    size = run.metrics.get("image_size")
    try:
        variant.config = stored_config(read_checkpoint(run.model))
        variant.cost = measure_cost(load_model(run.model), size) if size else {}
    except InputError as error:  # it has been deleted, or has types of the user's own
        say_notes([f"The cost of {variant.name} is not shown: {error}"])


MAX_SECONDS = 2.0
MAX_PASSES = 20


def _attention_flops(query: Sequence[int], key: Sequence[int], *_: Any, **__: Any) -> int:
    batch, heads, queries, width = query
    return 4 * batch * heads * queries * key[2] * width


def _flop_counter() -> FlopCounterMode:
    """torch's own does not count a CPU's attention."""
    attention = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)
    mapping = {attention: _attention_flops} if attention else {}
    return FlopCounterMode(display=False, custom_mapping=mapping)


@torch.no_grad()
def measure_cost(predictor: Predictor, size: list[int]) -> dict[str, float]:
    """Of the network alone, in fp32, for one image of this height and width."""
    bands = 3
    if predictor.input:
        bands = predictor.input.bands
        size = list(predictor.input.network_size(*size))
    inputs = torch.zeros(1, bands, *size, device=predictor.device)
    counter = _flop_counter()
    with counter, torch.enable_grad():  # which keeps to the operators that it can count
        predictor.model(inputs, mode="tensor")
    seconds: list[float] = []
    while sum(seconds) < MAX_SECONDS and len(seconds) < MAX_PASSES:
        synchronize(predictor.device.type)
        start = time.perf_counter()
        predictor.model(inputs, mode="tensor")
        synchronize(predictor.device.type)
        seconds.append(time.perf_counter() - start)
    return {
        "M parameters": round(sum(p.numel() for p in predictor.model.parameters()) / 1e6, 2),
        "GFLOPs": round(counter.get_total_flops() / 1e9, 2),
        "ms": round(1000 * min(seconds), 2),
    }
