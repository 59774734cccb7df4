"""A comparison as a CSV file, and as a page beside it."""

import csv
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import as_cell, atomic_write, file_digest
from mmseg_moe.utils.outputs import Output

from ..report.page import render
from .tables import Variant, cell_text, class_rows, score_notes, setting_rows, summary_rows


class ComparisonFiles:
    """A CSV file has no place for a stamp, so the page holds its digest."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"--out must end in .csv, got {path}")
        self.table = path
        self.page = Output(path.with_suffix(".html"), "comparison").require_free()
        self._require_table_free()

    def _require_table_free(self) -> None:
        page = self.page.path.read_text("utf-8") if self.page.path.exists() else ""
        if not (self.table.is_file() and file_digest(self.table) in page):
            Output(self.table).require_free()

    def write(self, variants: Sequence[Variant]) -> None:
        content = _csv_text(variants).encode("utf-8-sig", "backslashreplace")
        tables = {
            "Scores": summary_rows(variants),
            "IoU by class": class_rows(variants),
            "Settings that differ": setting_rows(variants),
        }
        score = max((variant.runs[0].score for variant in variants), key=lambda score: score.count)
        page = render(
            "comparison.html",
            stamp=self.page.stamp,
            title="Comparison",
            table_digest=hashlib.sha256(content).hexdigest(),
            score=score,
            notes=score_notes(variants),
            tables=tables,
            cell_text=cell_text,
            examples=_side_by_side(variants),
        )
        self._require_table_free()
        self.page.write(page)
        with atomic_write(self.table) as stream:
            stream.write(content)


def _csv_text(variants: Sequence[Variant]) -> str:
    rows = summary_rows(variants)
    for row, variant in zip(rows, variants, strict=True):
        row.update({f"IoU {own['IoU']}": own[variant.name] for own in class_rows(variants)})
        row.update({str(own["setting"]): own[variant.name] for own in setting_rows(variants)})
        row["notes"] = " ".join(variant.runs[0].score.sentences())
    text = io.StringIO()
    lines: list[list] = [list(rows[0]), *(list(row.values()) for row in rows)]
    csv.writer(text).writerows([map(as_cell, line) for line in lines])
    return text.getvalue()


def _side_by_side(variants: Sequence[Variant]) -> list[dict]:
    """Each example's image and labels, and then the prediction of each variant's first run."""
    by_image = [{e["sha256"]: e for e in variant.runs[0].examples} for variant in variants]
    examples = []
    for key, first in by_image[0].items():
        if all(key in own for own in by_image):
            pictures = [("Image", first["image"]), ("Labels", first["labels"])]
            for variant, own in zip(variants, by_image, strict=True):
                pictures.append((variant.name, own[key]["prediction"]))
            examples.append({"name": first["name"], "pictures": pictures})
    return examples
