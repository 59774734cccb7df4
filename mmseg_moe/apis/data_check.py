"""``mmseg-moe check``: every problem in a config's data, and its class frequencies."""

from mmengine import Config, DefaultScope
from mmseg.registry import DATASETS, METRICS, MODELS
from prettytable import PrettyTable

from ..datasets.check import Report
from ..engine.guards import check_data
from .configs import dataset_configs
from .runs import inline_hierarchy


def check_config(cfg: Config) -> dict[str, list[Report]]:
    """Check each split. One that repeats the split before it is left out."""
    inline_hierarchy(cfg)
    reports: dict[str, list[Report]] = {}
    previous = None
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model)
        for split in ("train", "val", "test"):
            datasets = list(dataset_configs(cfg, (split,)))
            if not datasets or (split == "test" and datasets == previous):
                continue
            previous, metrics = datasets, cfg.get(f"{split}_evaluator") or []
            metrics = [
                METRICS.build(m) for m in ([metrics] if isinstance(metrics, dict) else metrics)
            ]
            reports[split] = [
                report
                for dataset in datasets
                for report in check_data(
                    model, DATASETS.build({**dataset, "lazy_init": True}), metrics, reuse=False
                )
            ]
    return reports


def describe(reports: dict[str, list[Report]]) -> str:
    table, notes = PrettyTable(align="r"), []
    for split, parts in reports.items():
        if not parts:
            notes.append(f"Not checked: {split}, whose loaders are not those of images and masks")
            continue
        if not table.field_names:
            classes = [*parts[0].classes, "(void)"]
            table.add_column("Class", classes, align="l")
        if any(len(part.pixels) != len(classes) for part in parts):
            continue  # its classes differ from the model's, which is among the problems
        pixels = [sum(counts) for counts in zip(*(part.pixels for part in parts), strict=True)]
        shares = [f"{100 * count / max(sum(pixels), 1):.2f} %" for count in pixels]
        table.add_column(f"{split} ({sum(len(part.pairs) for part in parts)})", shares, align="r")
        if unseen := [name for name, n in zip(classes[:-1], pixels, strict=False) if not n]:
            notes.append(f"Never seen in {split}: {', '.join(unseen)}")
    images = {s: {p.image for part in parts for p in part.pairs} for s, parts in reports.items()}
    if shared := images.get("train", set()) & images.get("val", set()):
        notes.append(f"{len(shared)} images are in both train and val, such as {min(shared)}")
    return "\n".join([str(table), *notes])
