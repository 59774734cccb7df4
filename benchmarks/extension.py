"""`extend` against training on everything, and against fine-tuning. The same command resumes."""

import shutil
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_moe import load_model
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.utils.config import read_config, source_of

from .data_sets import data_folder, indexed, labelled, with_only
from .record import Record, fill_in, markdown
from .runs import command, confusion, mean_iou, parser_with_folders, run_folder, timed_run

# The classes to add, and what the old model was told of them.
SPLITS = {
    "CamVid": (("car", "pedestrian", "bicyclist"), None),
    "clothes": (("bag", "dress", "shoes"), "null"),
}
OLD_CLASSES = """
model = dict(decode_head=dict(num_classes=len(classes), loss_decode=[loss]))
dataset = dict(metainfo=dict(classes=classes, palette=palette), mask_values=mask_values)
train_dataloader = dict(dataset=dataset)
val_cfg = val_dataloader = val_evaluator = None
test_dataloader = dict(dataset=dataset)
"""


class Trial:
    def __init__(self, name: str, data_root: Path, work_dir: Path) -> None:
        self.name = name
        self.work_dir = work_dir
        (self.new, self.told) = SPLITS[name]
        self.data = data_folder(name, data_root, work_dir)

    @cached_property
    def classes(self) -> list[str]:
        return map_classes(indexed(self.data).scan).classes

    def folder(self, run: str) -> Path:
        return run_folder(self.work_dir, "extension", self.name, run)

    def only(self, *names: str) -> Path:
        return with_only(self.data, names, run_folder(self.work_dir / "data", self.name, *names))

    def scores(self, model: Path) -> dict:
        table = confusion(model, self.data)
        new = np.isin(self.classes, self.new)
        # Old classes on their own pixels, where the old model had a right answer to give.
        old = mean_iou(table * ~new[:, None], ~new)
        return {"all": mean_iou(table), "old": old, "new": mean_iou(table, new)}

    def joint(self) -> dict:
        folder = run_folder(self.work_dir, "train", self.name)
        return timed_run("train", self.data, folder=folder) | self.scores(folder / "run")

    def old_model(self) -> dict:
        """By the joint run's own plan, less the new classes."""
        joint = run_folder(self.work_dir, "train", self.name).resolve()
        folder = self.folder("old")
        cfg = read_config(joint / "run/config.py").to_dict()
        kept = [at for at, name in enumerate(cfg["classes"]) if name not in self.new]
        loss = cfg["model"]["decode_head"]["loss_decode"][0]
        settings = {
            "_base_": str(joint / "run/config.py"),
            "classes": [cfg["classes"][at] for at in kept],
            "palette": [cfg["palette"][at] for at in kept],
            "mask_values": [(v, self.told if n in self.new else n) for v, n in cfg["mask_values"]],
            "loss": {**loss, "class_weight": [loss["class_weight"][at] for at in kept]},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "old.py").write_text(source_of(settings) + OLD_CLASSES)
        run = folder / "old.py", "--resume", "--work-dir", folder / "run"
        command("train", *run, cache=joint / "cache")
        return self.scores(folder / "run")

    def _extend(self, *rounds: tuple[str, ...]) -> dict:
        model = self.folder("old") / "run"
        seconds = 0
        for names in rounds:
            folder = self.folder(" ".join(names))
            facts = timed_run("extend", model, self.only(*names), folder=folder)
            model = folder / "run"
            seconds = seconds + facts["seconds"]
        return facts | {"seconds": seconds} | self.scores(model)

    def extended(self) -> dict:
        return self._extend(self.new)

    def extended_twice(self) -> dict:
        return self._extend(self.new[:1], self.new[1:])

    def fine_tuned(self) -> dict:
        """On the same true labels. Without the old model's for the rest, it would forget them."""
        data = self.work_dir / "data" / f"{self.name}_stand_in"
        folder = self.folder("fine-tuned")
        shutil.copytree(self.only(*self.new), data, dirs_exist_ok=True)
        old = load_model(self.folder("old") / "run")
        index = indexed(data)
        old.fast = True
        for split in ("train", "val"):
            for image, labels in labelled(index, split):
                merged = np.where(labels, labels + len(old.classes) - 1, old(image))
                Image.fromarray(merged).save(data / "masks" / split / f"{image.stem}.png")
        (data / "classes.txt").write_text("\n".join([*old.classes, *self.new]))
        options = "--fine-tune", self.folder("old") / "run", "--minutes", 3
        return timed_run("train", data, *options, folder=folder) | self.scores(folder / "run")


RUNS = {
    "`train` on all classes": Trial.joint,
    "The old model": Trial.old_model,
    "`extend`": Trial.extended,
    "`extend` twice": Trial.extended_twice,
    "`train --fine-tune`": Trial.fine_tuned,
}


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SPLITS), default=list(SPLITS))
    parser.add_argument("--runs", nargs="+", type=int, default=range(len(RUNS)), help="from 0")
    args = parser.parse_args()
    record = Record("extension")
    for name in args.only:
        trial = Trial(name, args.data_root, args.work_dir)
        for run in (list(RUNS)[at] for at in args.runs):
            record.once(partial(RUNS[run], trial), data=name, run=run)
    keys = "data", "run", "all", "old", "new", "seconds"
    rows = [
        [row.get(key, "") for key in keys]
        for name in SPLITS
        for run in RUNS
        for row in record.find(data=name, run=run)
    ]
    header = ["Data", "Model", "mIoU", "Old classes", "New classes", "Seconds"]
    fill_in("results.md", {"extension": markdown(header, rows)})


if __name__ == "__main__":
    main()
