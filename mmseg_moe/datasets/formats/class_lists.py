"""Class names from the text files that tools and people write."""

import csv
import re
import unicodedata
from collections import Counter

from mmseg_moe.utils.errors import InputError

from ..class_mapping import parse_value
from ..io.masks import Value
from .export_folder import ExportFolder, base

NAMES = (
    "labelmap.txt",
    "_classes.csv",
    "classes.txt",
    "labels.txt",
    "class_names.txt",
    "obj.names",
)
IGNORED = "__ignore__"  # LabelMe's void
_RGB = r"(?P<value>\d+(?:\s*,\s*|\s+)\d+(?:\s*,\s*|\s+)\d+)"
# A file is read by the first form that all of its lines have.
_FORMS = (
    rf"(?P<name>.+?):{_RGB}(?::.*)?",  # CVAT's label map
    rf"{_RGB}[\s,]+(?P<name>.+)",
    r"(?P<value>\d+)(?:\s*[:,;=\t]\s*|\s+)(?P<name>.+)",
    r"(?P<name>.+?)\s*[:,;=\t]\s*(?P<value>\d+)",
)


def clean(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).replace("\N{NO-BREAK SPACE}", " ").strip()


def _from_csv(text: str, path: str) -> list[tuple[str, Value | None]]:
    """Roboflow's ``Pixel Value, Class``. Rows that start with no number are headers."""
    delimiter = max(",;\t", key=text.count)
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    ]
    rows = [[cell for cell in row if cell] for row in rows]
    numbered = [row for row in rows if len(row) > 1 and re.fullmatch(r"\d+(\.0+)?", row[0])]
    if not numbered:
        raise InputError(f"{path} should have rows of a pixel value and a class name")
    return [(clean(row[1]), int(float(row[0]))) for row in numbered]


def _from_lines(text: str) -> list[tuple[str, Value | None]]:
    lines = [
        line for line in map(clean, text.splitlines()) if line and not re.match(r"#(\s|$)", line)
    ]
    for form in _FORMS:
        matches = [match for line in lines if (match := re.fullmatch(form, line))]
        values = [parse_value(":".join(re.findall(r"\d+", match["value"]))) for match in matches]
        # In "1 euro", "2 euro", the numbers are part of the names.
        counted_things = (
            len({match["name"] for match in matches}) < len(matches)
            and 0 not in values
            and all(re.match(r"\d+ +[^\W\d]", line) for line in lines)
        )
        if len(matches) == len(lines) > 1 and len(set(values)) > 1 and not counted_things:
            return [(clean(m["name"]), value) for m, value in zip(matches, values, strict=True)]
    if len(lines) == 1:
        lines = [clean(name) for name in lines[0].split(",") if name.strip()]
    return [(line, None) for line in lines if line != IGNORED]


def read_class_list(folder: ExportFolder) -> tuple[list[str] | None, list[Value] | None]:
    """The names, and their values if the file gives them."""
    files = folder.named(*NAMES)
    lists = {}
    for name in (name for name in files if base(name).lower() == base(files[0]).lower()):
        text, path = folder.text(name), folder.path(name)
        lists[path] = _from_csv(text, path) if name.lower().endswith(".csv") else _from_lines(text)
    (path, entries), *others = [*lists.items()] or [("", [])]
    if not entries:
        return None, None
    for other, other_entries in others:
        if other_entries != entries:
            raise InputError(f"{path} and {other} list different classes. Make them the same.")
    names, values = [name for name, _ in entries], [v for _, v in entries if v is not None]
    keys: list = values or names
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"{path} lists {repeated[0]!r} twice")
    return names, values or None
