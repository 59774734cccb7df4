"""Class names from the text files and tables that tools and people write."""

import csv
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from mmseg_moe.utils import InputError

from ..io.masks import Value
from ..samples import ClassList
from .export_folder import ExportFolder, basename

FILE_NAMES = (
    "labelmap.txt", "_classes.csv", "classes.txt", "labels.txt", "class_names.txt", "obj.names",
    "classes.csv", "class_dict.csv", "class_dict_seg.csv", "label_class_dict.csv",
    "label_colors.txt", "label_colours.txt",
)  # fmt: skip
IGNORED = "__ignore__"  # LabelMe's name for the ignore index

_DELIMITER = r"(?:\s*[:,;=|\t]\s*)"
_GAP = rf"(?:{_DELIMITER}|\s+)"
_INTEGER = r'"?\d+(?:\.0+)?"?'
_NUMBER = rf"(?P<number>{_INTEGER})"
_COLOUR = (
    rf'(?P<colour>"?[(\[]?{_INTEGER}{_GAP}{_INTEGER}{_GAP}{_INTEGER}[)\]]?"?|"?#[0-9a-fA-F]{{6}}"?)'
)
_NAME = r"(?P<name>.+?)"
# A file is read by the first of these forms that its rows have.
_ROW_FORMS = (
    rf"{_NAME}:{_COLOUR}(?::.*)?",  # CVAT's label map
    rf"{_NUMBER}{_GAP}(?P<name>.*?[^\W\d].*?){_GAP}{_COLOUR}",
    rf"{_NUMBER}{_GAP}{_COLOUR}{_GAP}{_NAME}",
    rf"{_COLOUR}{_GAP}{_NAME}",
    rf"{_NAME}{_DELIMITER}{_NUMBER}{_GAP}{_COLOUR}",
    rf"{_NAME}{_GAP}{_COLOUR}",
    rf"{_NUMBER}{_GAP}{_NAME}",
    rf"{_NAME}{_DELIMITER}{_NUMBER}",
)
_COLUMNS = {
    "name": r"((class|label|category)[ _]?)?name|class|label|category",
    "number": r"((class|label|pixel)[ _]?)?(id|index|value)",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
}
_COLUMN_TITLE = re.compile(r"((class|label|category)(es|s)?[ _]?)?(names?)?:?", re.IGNORECASE)


class _Row(NamedTuple):
    name: str
    number: int | None
    colour: tuple[int, ...] | None


def clean_name(name: object) -> str:
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise ValueError(f"a class is named {name!r}")
    return _clean(str(name))


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()


def _integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"(\d+)(?:\.0+)?", text)]


def _first_cell(text: str, delimiter: str | None) -> str:
    """A table's name may be quoted, or have further columns after it."""
    if delimiter is None and not re.fullmatch(r'".*"', text):
        return text
    cells = next(csv.reader([text], delimiter=delimiter or "\t", skipinitialspace=True))
    return _clean(cells[0])


def _row(match: re.Match, delimiter: str | None) -> _Row:
    fields = match.groupdict()
    number = _integers(fields["number"])[0] if "number" in fields else None
    colour = None
    if "#" in fields.get("colour", ""):
        colour = tuple(bytes.fromhex(fields["colour"].strip('"#')))
    elif "colour" in fields:
        colour = tuple(_integers(fields["colour"]))
    return _Row(_first_cell(fields["name"], delimiter), number, colour)


def _numbers_belong_to_names(rows: list[_Row], lines: list[str]) -> bool:
    """As in "1 euro" and "2 euro"."""
    has_repeats = len({row.name for row in rows}) < len(rows)
    starts_with_numbers = all(re.match(r"\d+ +[^\W\d]", line) for line in lines)
    return has_repeats and starts_with_numbers and all(row.number for row in rows)


def _table_rows(lines: list[str], is_csv: bool, path: str) -> list[_Row] | None:
    """``None`` for a list of names alone. Titles and headers may come before the rows."""
    for form in _ROW_FORMS:
        matches = [re.fullmatch(form, line) for line in lines]
        # Most lines may be rows by chance, as in "background", "1 euro", "2 euro".
        start = next((index for index, match in enumerate(matches) if match), len(lines))
        header, body = lines[:start], lines[start:]
        delimiter = max(",;\t", key="".join(body).count)
        has_columns = is_csv or any(delimiter in line for line in header)
        rows = [_row(match, delimiter if has_columns else None) for match in matches if match]
        values = {(row.number, row.colour) for row in rows}
        if len(values) < 2 - is_csv or 2 * len(rows) <= len(body):
            continue
        if _numbers_belong_to_names(rows, [match[0] for match in matches if match]):
            continue
        is_surely_table = has_columns or rows[0].colour or (0, None) in values
        if len(rows) < len(body) and is_surely_table:
            line = lines[matches.index(None, start)]
            raise InputError(f"{path}: {line!r} is not like the other rows. Correct or remove it.")
        if len(rows) == len(body) and (is_surely_table or not header):
            return rows
    return None


def _column_role(title: str) -> str | None:
    roles = (role for role, pattern in _COLUMNS.items() if re.fullmatch(pattern, title.lower()))
    return next(roles, None)


def _titled_rows(lines: list[str], path: str) -> list[_Row] | None:
    """Where the first line names the columns, they may be in any order, among others."""
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    header, *table = [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)] or [[]]
    roles = [_column_role(title.strip()) for title in header]
    has_colour = {"r", "g", "b"} <= set(roles)
    known = list(filter(None, roles))
    if "name" not in roles or not has_colour or len(set(known)) < len(known):
        return None
    rows = []
    for line, cells in zip(lines[1:], table, strict=False):
        row = dict(zip(roles, cells, strict=False))
        try:
            number = _whole_number(row["number"]) if "number" in roles else None
            colour = tuple(bytes(_whole_number(row[part]) for part in "rgb"))
            rows.append(_Row(clean_name(row["name"]), number, colour))
        except (KeyError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path}: {line!r} does not fit the columns {lines[0]!r}. Correct or remove it."
            ) from error
    return rows


def _whole_number(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(float(text))


def _plain_names(lines: list[str]) -> list[str]:
    if len(lines) == 1:
        lines = [_clean(name) for name in lines[0].split(",") if name.strip()]
    # "label" may well be a class, but it does not come before the background.
    has_title = len(lines) > 2 and _COLUMN_TITLE.fullmatch(lines[0])
    if has_title and (lines[0].lower() != "label" or "background" in lines[1].lower()):
        lines = lines[1:]
    return [_first_cell(line, None) for line in lines if line != IGNORED]


def parse_class_list(text: str, path: str) -> ClassList | None:
    # Spreadsheets pad rows with delimiters.
    lines = [_clean(line).rstrip(",;\t ") for line in text.splitlines()]
    lines = [line for line in lines if line and not re.match(r'#(\s|$)|"?sep=', line)]
    is_csv = path.lower().endswith(".csv")
    rows = _titled_rows(lines, path)
    lines = [line.lstrip(",;\t ") for line in lines]
    rows = rows or _table_rows(lines, is_csv, path)
    if rows is None:
        if is_csv and any(re.search("[,;\t]", line) for line in lines):
            raise InputError(f"{path} should have rows of a pixel value and a class name")
        result = ClassList(_plain_names(lines))
    else:
        numbers: list[Value] = [row.number for row in rows if row.number is not None]
        colours: list[Value] = [row.colour for row in rows if row.colour is not None]
        result = ClassList([row.name for row in rows], numbers or colours, colours or None)
    counts = Counter(result.values or result.names)
    if max(counts.values(), default=1) > 1:
        raise InputError(f"{path} lists {counts.most_common(1)[0][0]!r} twice")
    return result if result.names else None


def read_class_list(folder: ExportFolder) -> ClassList | None:
    """From the first of ``FILE_NAMES`` that is there. Each split may have its own copy."""
    files = folder.named(*FILE_NAMES)
    copies = [name for name in files if basename(name).lower() == basename(files[0]).lower()]
    lists = [parse_class_list(folder.text(name), folder.path(name)) for name in copies]
    for name, other in zip(copies, lists, strict=True):
        if other != lists[0]:
            raise InputError(
                f"{folder.path(copies[0])} and {folder.path(name)} list different classes. "
                "Make them the same."
            )
        folder.used.add(folder.path(name))
    return lists[0] if lists else None
