"""How many planted errors the report's doubtful labels find. The same command resumes."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.io.masks import IGNORE_INDEX

from .data_sets import data_folder, indexed, labelled, save_pair
from .record import Record, markdown
from .runs import command, parser_with_folders, run_folder

DATA = ("CamVid-20", "facades", "tiles")
WRONG_SHARE = 0.2  # of the images
MIN_PIXELS = 100


def plant_error(labels: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """A class's largest region gets a wrong class, or is forgotten: it joins what surrounds it."""
    present = [k for k in np.unique(labels) if k != IGNORE_INDEX]
    commonest = max(present, key=lambda k: (labels == k).sum())
    for label in rng.permutation([k for k in present if k != commonest]):
        parts = ndimage.label(labels == label)[0]
        region = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
        around = labels[ndimage.binary_dilation(region) & ~region & (labels != IGNORE_INDEX)]
        if region.sum() >= MIN_PIXELS and around.size:
            wrong = rng.choice([k for k in range(classes) if k != label])
            if rng.random() < 0.5:
                wrong = np.bincount(around).argmax()
            return np.where(region, np.uint8(wrong), labels)
    return labels


def write_with_errors(source: Path, folder: Path) -> dict[str, np.ndarray]:
    """The training images, with no split. Returns the wrong pixels, by the image's name."""
    index = indexed(source, folds=())
    classes = map_classes(index.scan).classes
    rng = np.random.default_rng(0)
    errors: dict[str, np.ndarray] = {}
    for number, (image, labels) in enumerate(labelled(index, "train")):
        if len(errors) < WRONG_SHARE * (number + 1):
            changed = plant_error(labels, len(classes), rng)
            if (changed != labels).any():
                errors[image.name] = changed != labels
            labels = changed
        save_pair(folder, "", image, labels)
    (folder / "classes.txt").write_text("\n".join(classes))
    return errors


def measure(source: Path, folder: Path, minutes: float) -> dict:
    errors = write_with_errors(source, folder / "data")
    run = folder / "run"
    command("train", folder / "data", "--minutes", minutes, "--work-dir", run, "--resume")
    metrics = json.loads((run / "metrics.json").read_text())

    def is_planted(doubt: dict) -> bool:
        left, top, right, bottom = doubt["box"]
        wrong = errors.get(doubt["image"])
        return wrong is not None and bool(wrong[top : bottom + 1, left : right + 1].any())

    hits = [is_planted(doubt) for doubt in metrics["doubtful_labels"]]
    return {
        "Images": len(metrics["images"]),
        "Planted": len(errors),
        "Listed": len(hits),
        "Planted and listed": sum(hits),
        "Planted, of the first six": sum(hits[:6]),
    }


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--only", nargs="+", choices=DATA, default=DATA)
    args = parser.parse_args()
    record = Record("doubtful_labels")
    for name in args.only:
        source = data_folder(name, args.data_root, args.work_dir)
        folder = run_folder(args.work_dir, "planted", name)
        record.once(partial(measure, source, folder, args.minutes), Data=name)
    rows = record.find()
    print(markdown(list(rows[0]), [list(r.values()) for r in rows]))


if __name__ == "__main__":
    main()
