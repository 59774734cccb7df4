"""Write docs/commands.md and docs/registry.md from the code. A test keeps them current."""

import argparse
import inspect
import re
from collections import defaultdict
from pathlib import Path

import mmseg_moe.inference.load_model  # noqa: F401  (this registers every part, before MMSeg)
from mmseg_moe_entry.parser import make_parser

# isort: split
from mmseg import registry

DOCS = Path(__file__).resolve().parents[1] / "docs"
MADE_BY = "`python tools/write_reference.py` writes this page from the code."
SECTIONS = {
    "MODELS": "Models and losses",
    "DATASETS": "Data sets",
    "TRANSFORMS": "Transforms",
    "METRICS": "Metrics",
    "LOOPS": "Loops",
    "HOOKS": "Hooks",
    "RUNNERS": "Runners",
    "OPTIMIZERS": "Optimisers",
    "OPTIM_WRAPPERS": "Optimiser wrappers",
    "PARAM_SCHEDULERS": "Schedulers",
    "WEIGHT_INITIALIZERS": "Initialisers",
}
NOT_SET_IN_A_CONFIG = ("self", "runner", "dataloader", "optimizer", "params", "block")


def _spelling(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest.upper())
    if action.choices:
        value = "|".join(action.choices)
    if isinstance(action.metavar, tuple):
        value = " ".join(action.metavar)
    if action.nargs in ("+", "*"):
        value += "…"
    return " ".join([*action.option_strings[:1], *([] if action.nargs == 0 else [value])])


def _row(action: argparse.Action) -> str:
    spelling = _spelling(action).replace("|", r"\|")
    return f"| `{spelling}` | {action.help} |"


def _table(rows: list[str]) -> list[str]:
    return ["", "| Argument | Meaning |", "|---|---|", *rows] if rows else []


def commands_page() -> str:
    """A flag that three or more commands have stands once, under all of their names."""
    commands = next(action for action in make_parser()._actions if action.dest == "command")
    assert isinstance(commands.choices, dict)
    actions = {
        name: [a for a in parser._actions if a.dest != "help" and a.help != argparse.SUPPRESS]
        for name, parser in commands.choices.items()
    }
    users = defaultdict(list)
    for name in actions:
        for action in actions[name]:
            if not action.required or not action.option_strings:
                users[_row(action)].append(name)
    shared = {row: names for row, names in users.items() if len(names) >= 3}

    lines = ["# Commands", "", f"{MADE_BY} [Shared arguments](#shared-arguments) come last."]
    for name, parser in commands.choices.items():
        needed = [_spelling(a) for a in actions[name] if a.required or not a.option_strings]
        usage = " ".join(["mmseg-moe", name, *needed])
        lines += ["", f"## {name}", "", f"`{usage}`", "", parser.description]
        lines += _table([row for row in map(_row, actions[name]) if row not in shared])
    lines += ["", "## Shared arguments"]
    for names in dict.fromkeys(map(tuple, shared.values())):
        lines += ["", f"For `{'`, `'.join(names)}`:"]
        lines += _table([row for row in shared if tuple(shared[row]) == names])
    return "\n".join(lines) + "\n"


def _arguments(kind: type) -> str:
    if "__init__" not in vars(kind):
        return ""
    arguments = ""
    for name, parameter in inspect.signature(vars(kind)["__init__"]).parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_variadic and name not in NOT_SET_IN_A_CONFIG:
            default = "..." if parameter.default is parameter.empty else repr(parameter.default)
            arguments += f", {name}={default}"
    return arguments


def _as_markdown(docstring: str) -> str:
    text = inspect.cleandoc(docstring).replace("``", "`").partition("\n\nAttributes:")[0]
    text = re.sub(r"\n {8}", " ", text).replace("Args:\n", "")
    return re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", text, flags=re.MULTILINE)


def registry_page() -> str:
    lines = ["# Registered types", "", f"Each is shown with its defaults. {MADE_BY}"]
    for name, title in SECTIONS.items():
        lines += ["", f"## {title}"]
        for type_name, kind in sorted(getattr(registry, name).module_dict.items()):
            if kind.__module__.startswith("mmseg_moe."):
                config = f"dict(type={type_name!r}{_arguments(kind)})"
                lines += ["", f"### {type_name}", "", f"`{config}`", "", _as_markdown(kind.__doc__)]
    return "\n".join(lines) + "\n"


PAGES = {"commands.md": commands_page, "registry.md": registry_page}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make(), encoding="utf-8")
