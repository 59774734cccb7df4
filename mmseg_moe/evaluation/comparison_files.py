"""A comparison as text, as a CSV, Markdown or LaTeX table, and as a page."""

import csv
import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from prettytable import PrettyTable

from mmseg_moe.utils import InputError, Output, atomic_write, file_digest
from mmseg_moe.utils.escaping import as_cell, as_latex, as_markdown

from .comparison import Row, Variant, class_rows, score_notes, setting_rows, summary_rows
from .report.page import render


def cell_text(column: str, value: str | float | None) -> str:
    if isinstance(value, float):
        is_signed = column in ("difference", "difference low", "difference high")
        return format(value, "+.2f" if is_signed else ".2f")
    if value is None:
        return "no score" if column == "mIoU" else ""
    return str(value)


def as_text(rows: list[Row]) -> str:
    table = PrettyTable(list(rows[0]), align="r")
    table.align[table.field_names[0]] = "l"
    table.add_rows([[cell_text(*cell) for cell in row.items()] for row in rows])
    return str(table)


class ComparisonFiles:
    """A CSV file has no place for a stamp, so the page holds the digests of the tables by it."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in WRITERS:
            raise InputError(f"--out must end in .csv, .md or .tex, got {path}")
        self.table = path
        self.page = Output(path.with_suffix(".html"), "comparison").require_free()
        self._require_table_free()

    def _require_table_free(self) -> list[str]:
        """Return the digests of the tables beside the page that are still as we wrote them."""
        page = self.page.path.read_text("utf-8") if self.page.path.exists() else ""
        tables = {self.table, *map(self.table.with_suffix, WRITERS)}
        ours = {t: file_digest(t) for t in tables if t.is_file() and file_digest(t) in page}
        if self.table not in ours:
            Output(self.table).require_free()
        return sorted(ours.values())

    def write(self, variants: Sequence[Variant]) -> None:
        content = WRITERS[self.table.suffix.lower()](variants).encode(errors="backslashreplace")
        digests = [hashlib.sha256(content).hexdigest(), *self._require_table_free()]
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
            table_digest=" ".join(digests),
            score=score,
            notes=score_notes(variants),
            tables=tables,
            cell_text=cell_text,
            examples=_side_by_side(variants),
        )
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
    return f"\N{BYTE ORDER MARK}{text.getvalue()}"  # Excel needs it to read UTF-8


def _summary_cells(variants: Sequence[Variant], escape: Callable[[str], str]) -> list[list[str]]:
    rows = summary_rows(variants)
    lines = [list(rows[0]), *([cell_text(*cell) for cell in row.items()] for row in rows)]
    return [[*map(escape, line)] for line in lines]


def _markdown_text(variants: Sequence[Variant]) -> str:
    header, *rows = _summary_cells(variants, as_markdown)
    lines = [f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows)]
    return "".join(lines + [f"\n{as_markdown(note)}\n" for note in score_notes(variants)])


def _latex_text(variants: Sequence[Variant]) -> str:
    cells = _summary_cells(variants, as_latex)
    header, *rows = [" & ".join(row) + r" \\" for row in cells]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    notes = [rf"\par {as_latex(note)}" for note in score_notes(variants)]
    return "\n".join([begin, header, r"\hline", *rows, r"\end{tabular}", *notes, ""])


WRITERS = {".csv": _csv_text, ".md": _markdown_text, ".tex": _latex_text}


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
