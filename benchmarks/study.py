"""`train DATA` by default settings, beside two peers, on new images. The same command resumes."""

import json
from functools import partial
from pathlib import Path

from mmseg_moe.autoconfig.builder import build_config, write_config
from mmseg_moe.autoconfig.new_model import DEFAULT_MINUTES, setup_new_model
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.stored_config import stored_config
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.utils import Output

from .data_sets import STUDIED, indexed, labelled_and_new
from .peers import RATES, peer_spec
from .record import Record, markdown
from .runs import command, parser_with_folders, run_folder, timed_run

OURS = "mmseg-moe"


def score_on(new: Path, folder: Path) -> float:
    command("test", new, folder / "run", "--work-dir", folder / "test")
    return json.loads((folder / "test/metrics.json").read_text())["mIoU"]


def train_ours(data: Path, new: Path, folder: Path) -> dict:
    facts = timed_run("train", data, folder=folder)
    checkpoint = read_checkpoint(folder / "run")
    arch = stored_config(checkpoint)["model"]["backbone"].get("arch", "small")
    details = checkpoint.meta["score_details"]
    printed = {"printed": checkpoint.meta["scores"]["mIoU"], "interval": details["interval"]}
    return {"mIoU": score_on(new, folder), "arch": arch, **printed, **details, **facts}


def train_peer(peer: str, arch: str, data: Path, new: Path, folder: Path) -> dict:
    """It gives no score of its own, so it trains on every image for all of the time."""
    index = indexed(data, sides={"val": [], "train": []})
    class_map = map_classes(index.scan)
    setup = setup_new_model(index, class_map, peer_spec(peer, arch), DEFAULT_MINUTES)
    config = Output(folder.with_name(f"{folder.name}.py"), "peer")
    write_config(build_config(index, class_map, setup), config, replaceable=True)
    rate = f"optim_wrapper.optimizer.lr={RATES[peer]}"
    facts = timed_run("train", config.path, "--cfg-options", rate, folder=folder)
    return {"mIoU": score_on(new, folder), **facts}


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIED, default=STUDIED)
    parser.add_argument("--peers", nargs="*", choices=list(RATES), default=list(RATES))
    args = parser.parse_args()
    record = Record("study")
    rows = []
    for name in args.only:
        folders = labelled_and_new(name, args.data_root, args.work_dir)
        place = partial(run_folder, args.work_dir, "study", name)
        ours = record.once(partial(train_ours, *folders, place(OURS)), data=name, model=OURS)
        runs = [ours]
        for peer in args.peers:
            job = partial(train_peer, peer, ours["arch"], *folders, place(peer))
            runs.append(record.once(job, data=name, model=peer))
        printed = "{:.1f} ({:.0f} to {:.0f})".format(ours["printed"], *ours["interval"])
        scores = [f"{run['mIoU']:.1f} in {run['seconds']} s" for run in runs]
        rows.append([name, ours["arch"], printed, *scores])
    print(markdown(["Data", "DINOv2", "Our printed score", OURS, *args.peers], rows))


if __name__ == "__main__":
    main()
