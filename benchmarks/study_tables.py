"""The study's tables and its plot. Only runs on one kind of machine are compared."""

from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from .data_sets import FOUR
from .peers import PEERS
from .record import Record, markdown

OURS = "mmseg-moe"
SHORT = 2
LONG = 10


def best_run(record: Record, machine: str, name: str, model: str, minutes: int) -> dict | None:
    """Among its learning rates, of which one was timed."""
    runs = record.find(data=name, model=model, minutes=minutes, hardware=machine)
    if not runs:
        return None
    seconds = max(row.get("seconds", 0) for row in runs)
    return {**max(runs, key=lambda row: row["mIoU"]), "seconds": seconds}


def scores_table(record: Record, machine: str) -> str:
    rows = []
    for minutes in (LONG, SHORT):
        for model in (OURS, *PEERS):
            runs = [best_run(record, machine, name, model, minutes) for name in FOUR]
            cells = [f"{run['mIoU']:.1f} in {run['seconds']} s" if run else "" for run in runs]
            scores = [run["mIoU"] for run in runs if run]
            average = f"{mean(scores):.1f}" if len(scores) == len(FOUR) else ""
            rows += [[model, minutes, *cells, average]] * bool(scores)
    return markdown(["Model", "Minutes", *FOUR, "Mean"], rows)


def rates_table(record: Record, machine: str) -> str:
    def cell(peer: str, name: str) -> str:
        runs = record.find(data=name, model=peer, minutes=SHORT, hardware=machine)
        best = max(runs, key=lambda row: row["mIoU"], default=None)
        rates = ((f"{1000 * row['lr']:g}", row) for row in sorted(runs, key=lambda row: row["lr"]))
        return ", ".join(f"**{text}**" if row is best else text for text, row in rates)

    rows = [[peer, *(cell(peer, name) for name in FOUR)] for peer in PEERS]
    return markdown(["Rates × 1000", *FOUR], rows)


def plot(record: Record, machine: str, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(FOUR)), FOUR, strict=True):
        for model in (OURS, *PEERS):
            runs = [r for m in (SHORT, LONG) if (r := best_run(record, machine, name, model, m))]
            minutes = [r["seconds"] / 60 for r in runs]
            scores = [r["mIoU"] for r in runs]
            axes.plot(minutes, scores, "o-", label=model, linewidth=2.5 if model == OURS else 1.2)
        axes.set(title=name, xlabel="Minutes of training", xlim=(0, None))
    figure.supylabel("Validation mIoU", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)
