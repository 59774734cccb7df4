"""Raw results, a JSON line for each run, and the tables in the docs that are made from them."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from prettytable import PrettyTable, TableStyle

ROOT = Path(__file__).resolve().parents[1]


class Record:
    def __init__(self, name: str) -> None:
        self.path = ROOT / "benchmarks/results" / f"{name}.jsonl"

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


def fill_in(page: str, tables: dict[str, str]) -> None:
    """Replace what stands between ``<!-- NAME -->`` and ``<!-- /NAME -->`` in the docs."""
    path = ROOT / "docs" / page
    text = path.read_text(encoding="utf-8")
    for name, table in tables.items():
        print(table, flush=True)
        before, _, after = re.split(rf"<!-- {name} -->(.*)<!-- /{name} -->", text, flags=re.S)
        text = f"{before}<!-- {name} -->\n{table}\n<!-- /{name} -->{after}"
    path.write_text(text, encoding="utf-8")
