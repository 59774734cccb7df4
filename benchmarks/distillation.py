"""`distill` from 20 labelled CamVid frames and the rest as photos. The same command resumes."""

from functools import partial
from pathlib import Path

from mmseg_moe import load_model
from mmseg_moe.checkpoint import read_checkpoint

from .data_sets import data_folder
from .measure import hardware, seconds
from .record import Record, fill_in, markdown
from .runs import command, confusion, mean_iou, parser_with_folders, run_folder, trained


def measure(data_root: Path, work_dir: Path, minutes: float) -> dict:
    data = data_folder("CamVid-20", data_root, work_dir)
    teacher = trained("CamVid-20", data, work_dir)
    student = run_folder(work_dir, "student", minutes)
    if not (student / "report.html").exists():
        photos = data_root / "CamVid/train"
        run = ("--resume", "--work-dir", student)
        command("distill", teacher, data, photos, "--minutes", minutes, *run)
    folders = {"teacher": teacher, "student": student}
    models = {n: load_model(f) for n, f in folders.items()}
    frame = min(data.rglob("val/*.jpg"))
    times = seconds({name: partial(model, frame) for name, model in models.items()}, "cpu", 5)
    return {
        "hardware": hardware(),
        "steps": read_checkpoint(student).meta["iter"],
        "mIoU": {name: mean_iou(confusion(folder, data)) for name, folder in folders.items()},
        "ms": {name: round(1000 * time) for name, time in times.items()},
    }


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    args = parser.parse_args()
    job = partial(measure, args.data_root, args.work_dir, args.minutes)
    row = Record("distillation").once(job, minutes=args.minutes)
    rows = [
        [name.title(), f"{row['mIoU'][name]:.1f}", ms, f"{row['ms']['teacher'] / ms:.1f}×"]
        for name, ms in row["ms"].items()
    ]
    table = markdown(["Model", "mIoU", "ms a frame", "Speed-up"], rows)
    fill_in("results.md", {"distillation": table})


if __name__ == "__main__":
    main()
