"""mIoU against training time on four data sets: ours, and its peers. The same command resumes."""

import shutil
from functools import partial
from pathlib import Path

from torch import Tensor

from mmseg_moe.apis.test import build_test_runner
from mmseg_moe.autoconfig.builder import build_config, write_config
from mmseg_moe.autoconfig.new_model import setup_new_model
from mmseg_moe.autoconfig.scoring_config import scoring_config
from mmseg_moe.checkpoint import read_checkpoint, run_checkpoints
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.engine.loops.feature_store import content_key
from mmseg_moe.models.backbones.dinov2 import PublishedViT
from mmseg_moe.utils.outputs import Output

from .data_sets import FOUR, data_folder, indexed
from .measure import hardware
from .peers import PEERS
from .record import ROOT, Record, fill_in
from .runs import command, parser_with_folders, run_folder, timed_run
from .study_tables import LONG, OURS, SHORT, plot, rates_table, scores_table

LARGE = "CamVid-20-large"  # ours alone, to show that size costs nothing
RATE_STEP = 3
PEERS_ALLOWANCE = 1.1  # so that a noisy plan never leaves one less time than ours


class Study:
    def __init__(self, record: Record, name: str, data_root: Path, work_dir: Path) -> None:
        self.name = name
        self.work_dir = work_dir
        self.data = data_folder(name, data_root, work_dir)
        self.once = partial(record.once, data=name, hardware=hardware())
        self.find = partial(record.find, data=name, hardware=hardware())
        self._features: dict[str, Tensor] = {}

    def _recalled(self, network: PublishedViT, image: Tensor) -> Tensor:
        key = content_key(str(network.blocks), image)
        if key not in self._features:
            self._features[key] = network.compute(image)
        return self._features[key]

    def _scores(self, run: Path) -> dict:
        """On every validation image, where a short run had time for only some."""
        meta = read_checkpoint(run).meta
        score = meta["scores"]["mIoU"]
        if meta["scored_images"] < len(indexed(self.data).splits["val"]):
            cfg = scoring_config(indexed(self.data), read_checkpoint(run))
            cfg.update(work_dir=str(run.parent / "test"), log_level="ERROR")
            runner = build_test_runner(cfg, run)
            for network in runner.model.modules():
                if isinstance(network, PublishedViT) and network.frozen:
                    network.recall = partial(self._recalled, network)
            score = runner.test()["mIoU"]
        return {"mIoU": score, "steps": read_checkpoint(run_checkpoints(run)[0]).meta["iter"]}

    def _train_ours(self, minutes: int) -> dict:
        options = () if minutes == LONG else ("--minutes", minutes)
        folder = run_folder(self.work_dir, "train", self.name, *options)
        facts = timed_run("train", self.data, *options, folder=folder)
        return {**self._scores(folder / "run"), **facts}

    def ours(self, minutes: int) -> dict:
        return self.once(partial(self._train_ours, minutes), model=OURS, minutes=minutes)

    def peer_folder(self, peer: str, minutes: int) -> Path:
        return run_folder(self.work_dir, "peer", self.name, peer, minutes)

    def _train_peer(self, peer: str, minutes: int, rate: float) -> dict:
        """Every rate gets the same plan. The first is timed, and stores features for the rest."""
        folder = self.peer_folder(peer, minutes)
        config = folder / "peer.py"
        run = folder / "run"
        timed = not any("seconds" in row for row in self.find(model=peer, minutes=minutes))
        if timed or not config.exists():
            shutil.rmtree(folder, ignore_errors=True)
            data = indexed(self.data)
            class_map = map_classes(data.scan)
            setup = setup_new_model(data, class_map, PEERS[peer][0], PEERS_ALLOWANCE * minutes)
            folder.mkdir(parents=True, exist_ok=True)
            write_config(build_config(data, class_map, setup), Output(config))
        shutil.rmtree(run, ignore_errors=True)
        options = "--work-dir", run, "--cfg-options", f"optim_wrapper.optimizer.lr={rate}"
        facts = command("train", config, *options, cache=folder / "cache")
        return {**self._scores(run), **(facts if timed else {})}

    def peer(self, peer: str, minutes: int, power: int) -> dict:
        rate = float(f"{PEERS[peer][1] * RATE_STEP**power:.2g}")
        job = partial(self._train_peer, peer, minutes, rate)
        return self.once(job, model=peer, minutes=minutes, lr=rate)

    def best_power(self, peer: str) -> int:
        """Climb until the rates on both sides are no better."""
        power = 0
        while True:
            near = {p: self.peer(peer, SHORT, p)["mIoU"] for p in (power, power - 1, power + 1)}
            best = max(near, key=near.__getitem__)
            if (best) == power:
                return power
            power = best


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*FOUR, LARGE], default=[*FOUR, LARGE])
    parser.add_argument("--models", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    args = parser.parse_args()
    record = Record("study")
    for name in args.only:
        study = Study(record, name, args.data_root, args.work_dir)
        if OURS in args.models:
            for minutes in (SHORT, LONG)[name == LARGE :]:
                study.ours(minutes)
        for peer in (model for model in args.models if model in PEERS and name != LARGE):
            study.peer(peer, LONG, study.best_power(peer))
            for minutes in (SHORT, LONG):  # dozens of runs' features would fill a disk
                shutil.rmtree(study.peer_folder(peer, minutes), ignore_errors=True)
    machines = sorted({row["hardware"] for row in record.find()}, key=lambda m: m != hardware())
    tables = [f"{machine}:\n\n{scores_table(record, machine)}" for machine in machines]
    fill_in("results.md", {"study": "\n\n".join(tables), "rates": rates_table(record, hardware())})
    plot(record, hardware(), ROOT / "docs/study.png")


if __name__ == "__main__":
    main()
