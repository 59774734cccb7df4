"""Users' text, written so that a spreadsheet, Markdown or LaTeX shows it and does not act on it."""

import re

_LATEX = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless",
    ">": "textgreater", "|": "textbar",
}  # fmt: skip


def as_cell(value: object) -> object:
    """What a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def as_markdown(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|#&~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))


def as_latex(value: object) -> str:
    table = {sign: f"\\{sign}" for sign in "&%$#_{}"}
    table |= {sign: f"{{{sign}}}" for sign in "[]*"}  # a line break would take these as its own
    table |= {sign: f"\\{name}{{}}" for sign, name in _LATEX.items()}
    return "".join(table.get(sign, sign) for sign in " ".join(str(value).split()))
