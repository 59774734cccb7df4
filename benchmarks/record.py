"""Raw results, a JSON line for each run, and tables of them."""

import json
from collections.abc import Callable
from pathlib import Path

from prettytable import PrettyTable, TableStyle

from mmseg_moe.utils import file_digest, text_digest

ROOT = Path(__file__).resolve().parents[1]


def code_digest() -> str:
    """Of all that a measurement depends on, other than the data and the machine."""
    folders = (ROOT / name for name in ("mmseg_moe", "configs", "benchmarks"))
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return text_digest([file_digest(file) for file in files])[:12]


class Record:
    """The rows that this very code has measured, so that a benchmark can resume."""

    def __init__(self, name: str) -> None:
        self.path = Path("work_dirs/benchmarks", code_digest(), f"{name}.jsonl")
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def find(self, **key: object) -> list[dict]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if key.items() <= row.items()]

    def once(self, measure: Callable[[], dict], **key: object) -> dict:
        """The row with this key, measured now if the file lacks it."""
        if not self.find(**key):
            row = {**key, **measure()}
            print(row, flush=True)
            with self.path.open("a") as stream:
                stream.write(json.dumps(row) + "\n")
        return self.find(**key)[0]


def markdown(header: list[str], rows: list[list]) -> str:
    table = PrettyTable(header)
    table.set_style(TableStyle.MARKDOWN)
    table.align = "l"
    table.add_rows(rows)
    return str(table)
