"""What ``compare`` reads of a work directory."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmseg_moe.utils.console import some
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import read_text


@dataclass(frozen=True)
class FinishedRun:
    """``metrics`` and ``examples`` are the contents of the JSON files of those names."""

    work_dir: Path
    metrics: dict
    examples: list[dict]

    @property
    def model(self) -> Path:
        return self.work_dir / self.metrics["model"]


def _read_ours(work_dir: Path, name: str) -> dict | None:
    """Where a user's file has the name, ours has a number. The newest counts."""
    paths = [*work_dir.glob(f"{name}.json"), *work_dir.glob(f"{name}.[0-9]*.json")]
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
        try:
            content = json.loads(read_text(path))
        except json.JSONDecodeError:
            continue
        if isinstance(content, dict) and "written_by" in content:
            return content
    return None


def read_run(work_dir: str | Path) -> FinishedRun:
    folder = Path(work_dir)
    metrics = _read_ours(folder, "metrics")
    if metrics is None:
        raise InputError(
            f"{work_dir} has no metrics.json. Finish its training, or score its model with "
            "`mmseg-moe test DATA MODEL --work-dir DIR` and compare DIR."
        )
    return FinishedRun(folder, metrics, (_read_ours(folder, "examples") or {}).get("examples", []))


def _images(run: FinishedRun) -> dict[str, str]:
    """By name. An image is the same if its bytes are, wherever it lies."""
    return {name: image["sha256"] or name for name, image in run.metrics["images"].items()}


def _labelled_pixels(run: FinishedRun) -> dict[str, int]:
    return {name: row["pixels"] for name, row in run.metrics["classes"].items() if row["pixels"]}


def require_same_images(runs: Sequence[FinishedRun]) -> None:
    first = runs[0]
    advice = "Score both on one data set with `mmseg-moe test`, and compare those folders."
    for run in runs[1:]:
        ours = _images(first)
        theirs = _images(run)
        if Counter(ours.values()) != Counter(theirs.values()):
            shared = set(ours.values()).intersection(theirs.values())
            others = [name for name, mark in (*ours.items(), *theirs.items()) if mark not in shared]
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different images "
                f"({len(ours)} and {len(theirs)}, which differ in {some(others)}). {advice}"
            )
        if _labelled_pixels(first) != _labelled_pixels(run):
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different labels. {advice}"
            )
