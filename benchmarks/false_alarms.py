"""What the study's reports promise of `--min-area auto`, and what new images give."""

import json
from pathlib import Path

from .data_sets import labelled_and_new
from .record import markdown
from .runs import command, parser_with_folders, run_folder
from .study import OURS


def read(work_dir: Path) -> dict:
    return json.loads((work_dir / "metrics.json").read_text())


def total(metrics: dict, count: str, areas: dict[str, int]) -> int:
    """Over the classes of objects, each at its least area."""
    return sum(
        point[count]
        for name, row in metrics["classes"].items()
        for point in row["operating_points"]
        if (point["threshold"], point["min_area"]) == (None, areas.get(name, 1))
    )


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", default=["tiles", "potholes", "facades"])
    args = parser.parse_args()
    rows = []
    for name in args.only:
        folder = run_folder(args.work_dir, "study", name, OURS)
        new = labelled_and_new(name, args.data_root, args.work_dir)[1]
        command("test", new, folder / "run", "--min-area", "auto", "--work-dir", folder / "auto")
        run, plain, auto = (read(folder / part) for part in ("run", "test", "auto"))
        results = {
            "the report": (run, run, run["min_areas"]),
            "new images": (plain, auto, {}),
        }
        for source, (before, after, areas) in results.items():
            counts = ("false", "found", "images false")
            cells = [f"{total(before, key, {})} to {total(after, key, areas)}" for key in counts]
            change = "" if areas else f"{after['mIoU'] - before['mIoU']:+.2f}"
            rows.append([f"{name}, {source}", before["count"], *cells, change])
    header = ["Data", "Images", "False regions", "Found regions", "False by image", "mIoU"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
