"""What ``compare`` reads of a work directory."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.utils.console import some
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import read_text

from ..score import Score


@dataclass(frozen=True)
class FinishedRun:
    """``metrics`` and ``examples`` are the contents of the JSON files of those names."""

    work_dir: Path
    metrics: dict
    examples: list[dict]

    @cached_property
    def score(self) -> Score:
        score = Score.from_json(self.metrics)
        if "headline" not in self.metrics and self.metrics["model"] == ".":
            with suppress(InputError):  # an earlier release wrote it, perhaps despite a leak
                if not Score.from_meta(read_checkpoint(self.model).meta).headline:
                    return score.withdrawn(score.count)
        return score

    @property
    def model(self) -> Path:
        return self.work_dir / self.metrics["model"]


def _read_ours(work_dir: Path, name: str) -> list[dict]:
    """Where another file has the name, ours has a number. They come oldest first."""
    paths = [*work_dir.glob(f"{name}.json"), *work_dir.glob(f"{name}.[0-9]*.json")]
    contents = []
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        with suppress(json.JSONDecodeError):
            contents.append(json.loads(read_text(path)))
    return [
        content for content in contents if isinstance(content, dict) and "written_by" in content
    ]


def _source(content: dict) -> str:
    return content["written_by"].split(":")[1]


def read_run(work_dir: str | Path) -> FinishedRun:
    folder = Path(work_dir)
    found = _read_ours(folder, "metrics")
    if not found:
        raise InputError(
            f"{work_dir} has no metrics.json. Finish its training, or score its model with "
            "`mmseg-moe test DATA MODEL --work-dir DIR` and compare DIR."
        )
    # A test that was written into a run's folder does not replace the run's own score.
    metrics = ([content for content in found if content["model"] == "."] or found)[-1]
    pictures = {_source(content): content["examples"] for content in _read_ours(folder, "examples")}
    return FinishedRun(folder, metrics, pictures.get(_source(metrics), []))


def _images(run: FinishedRun) -> dict[str, str]:
    """By name. An image is the same if its bytes are, wherever it lies."""
    return {name: image["sha256"] or name for name, image in run.score.images.items()}


def _labelled_pixels(run: FinishedRun) -> dict[str, int]:
    return {name: row["pixels"] for name, row in run.score.classes.items() if row["pixels"]}


def require_same_images(runs: Sequence[FinishedRun]) -> None:
    """Runs without an honest score are shown as such, and compared with none."""
    first, *others = [run for run in runs if run.score.headline] or runs[:1]
    advice = "Score both on one data set with `mmseg-moe test`, and compare those folders."
    for run in others:
        ours = _images(first)
        theirs = _images(run)
        if Counter(ours.values()) != Counter(theirs.values()):
            shared = set(ours.values()).intersection(theirs.values())
            odd = [name for name, mark in (*ours.items(), *theirs.items()) if mark not in shared]
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different images "
                f"({len(ours)} and {len(theirs)}, which differ in {some(odd)}). {advice}"
            )
        if (first.score.headline, _labelled_pixels(first)) != (
            run.score.headline,
            _labelled_pixels(run),
        ):
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different labels. {advice}"
            )
