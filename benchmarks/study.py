"""mIoU against training time on four data sets: ours, and its peers. The same command resumes."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mmseg_moe.planning.config_file import config_text
from mmseg_moe.planning.description import Reading, describe
from mmseg_moe.planning.recipe import make_recipe
from mmseg_moe.training.run import run_test
from mmseg_moe.weights import read_checkpoint, run_checkpoints
from mmseg_moe.workflows.score import scoring_config

from .data_sets import FOUR, data_folder
from .peers import PEERS
from .record import ROOT, Record, fill_in, markdown
from .runs import parser_with_folders, run_folder, timed_run

OURS, SHORT, LONG = "mmseg-moe", 2, 10
LARGE = "CamVid-20-large"  # ours alone, to show that size costs nothing
RATE_STEP = 3
PEERS_ALLOWANCE = 1.1  # so that a noisy plan never leaves one less time than ours


class Study:
    def __init__(self, record: Record, name: str, data_root: Path, work_dir: Path) -> None:
        self.record, self.name, self.work_dir = record, name, work_dir
        self.data = data_folder(name, data_root, work_dir)

    def _scored(self, *arguments: object, folder: Path) -> dict:
        facts, run = timed_run("train", *arguments, folder=folder), folder / "run"
        meta = read_checkpoint(run).meta
        score = meta["scores"]["mIoU"]
        if meta["scored_images"] < len(describe(self.data, Reading()).splits["val"]):
            cfg = scoring_config(self.data, str(run), Reading())
            cfg.update(work_dir=str(folder / "test"), log_level="ERROR")
            score = run_test(cfg, run)["mIoU"]
        steps = read_checkpoint(run_checkpoints(run)[0]).meta["iter"]
        return {"mIoU": score, "steps": steps, **facts}

    def ours(self, minutes: int) -> dict:
        options = () if minutes == LONG else ("--minutes", minutes)
        folder = run_folder(self.work_dir, "train", self.name, *options)
        job = partial(self._scored, self.data, *options, folder=folder)
        return self.record.once(job, data=self.name, model=OURS, minutes=minutes)

    def _train_peer(self, peer: str, minutes: int, rate: float) -> dict:
        folder = run_folder(self.work_dir, "peer", self.name, peer, minutes, rate)
        config, data = folder.parent / "peer.py", describe(self.data, Reading())
        recipe = make_recipe(data, PEERS[peer][0], PEERS_ALLOWANCE * minutes)
        recipe.settings["optim_wrapper"] = {"optimizer": {"lr": rate}}
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(config_text(data, recipe, config), encoding="utf-8")
        result = self._scored(config, folder=folder)
        shutil.rmtree(folder)  # dozens of runs' features would fill a disk
        return result

    def peer(self, peer: str, minutes: int, power: int) -> dict:
        rate = float(f"{PEERS[peer][1] * RATE_STEP**power:.2g}")
        job = partial(self._train_peer, peer, minutes, rate)
        return self.record.once(job, data=self.name, model=peer, minutes=minutes, lr=rate)

    def best_power(self, peer: str) -> int:
        """Climb until the rates on both sides are no better."""
        power = 0
        while True:
            near = {p: self.peer(peer, SHORT, p)["mIoU"] for p in (power, power - 1, power + 1)}
            if (best := max(near, key=near.__getitem__)) == power:
                return power
            power = best


def best_run(record: Record, name: str, model: str, minutes: int) -> dict | None:
    runs = record.find(data=name, model=model, minutes=minutes)
    return max(runs, key=lambda row: row["mIoU"], default=None)


def table(record: Record) -> str:
    rows = []
    for model in (OURS, *PEERS):
        for minutes in (SHORT, LONG):
            runs = [best_run(record, name, model, minutes) for name in FOUR]
            cells = [f"{run['mIoU']:.1f} in {run['seconds']} s" if run else "" for run in runs]
            scores = [run["mIoU"] for run in runs if run]
            mean = f"{np.mean(scores):.1f}" if len(scores) == len(FOUR) else ""
            rows += [[model, minutes, *cells, mean]] * bool(scores)
    return markdown(["Model", "Minutes", *FOUR, "Mean"], rows)


def plot(record: Record, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(FOUR)), FOUR, strict=True):
        for model in (OURS, *PEERS):
            runs = list(filter(None, (best_run(record, name, model, m) for m in (SHORT, LONG))))
            axes.plot(
                [r["seconds"] / 60 for r in runs], [r["mIoU"] for r in runs], "o-", label=model
            )
        axes.set(title=name, xlabel="Minutes of training", xlim=(0, None))
    figure.supylabel("Validation mIoU", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*FOUR, LARGE], default=[*FOUR, LARGE])
    parser.add_argument("--models", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    args, record = parser.parse_args(), Record("study")
    for name in args.only:
        study = Study(record, name, args.data_root, args.work_dir)
        for minutes in (LONG, SHORT)[: 1 + (name != LARGE)] if OURS in args.models else ():
            study.ours(minutes)
        for peer in (model for model in args.models if model in PEERS and name != LARGE):
            study.peer(peer, LONG, study.best_power(peer))
    fill_in("results.md", {"study": table(record)})
    plot(record, ROOT / "docs/study.png")


if __name__ == "__main__":
    main()
