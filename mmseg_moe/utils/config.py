"""Finding, reading and writing MMSeg configs."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from keyword import iskeyword
from pathlib import Path
from typing import Any

from mmengine import Config

from .errors import InputError, first_line

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel keeps these in `.mim`, as OpenMMLab packages do. A checkout has links there, at most.
ROOT = _PACKAGE / ".mim" if (_PACKAGE / ".mim/zoo").is_dir() else _PACKAGE.parent
CONFIGS = ROOT / "configs"
ZOO = ROOT / "zoo"

# mmengine's `package::` syntax admits only OpenMMLab's own packages, but it expands variables.
os.environ["MMSEG_MOE_CONFIGS"] = CONFIGS.as_posix()


def base_reference(name: str | Path) -> str:
    """A ``_base_`` path that finds a shipped config wherever the package is installed.

    The default after the colon serves MMSeg's own tools, which read a config before importing us.
    """
    default = CONFIGS.as_posix() if re.fullmatch(r"[\w/.:+@-]+", CONFIGS.as_posix()) else ""
    return f"{{{{$MMSEG_MOE_CONFIGS:{default}}}}}/{Path(name).as_posix()}"


LINE = 100


class Expression(str):
    """Python source, which ``literal`` writes as it is."""


def literal(value: Any, indent: int = 0, taken: int = 0) -> str:
    """Python source for a value, in which mmengine finds no ``{{ ... }}`` to substitute."""
    if isinstance(value, Expression):
        return str(value)
    if isinstance(value, Mapping):
        named = all(isinstance(key, str) and key.isascii() and key.isidentifier() for key in value)
        named = named and not any(map(iskeyword, value))
        keys = [f"{key}=" if named else f"{literal(key)}: " for key in value]
        pairs = zip(keys, value.values(), strict=True)
        items = [key + literal(item, indent + 4, len(key)) for key, item in pairs]
        opening, closing = ("dict(", ")") if named else "{}"
    elif isinstance(value, list | tuple):
        items = [literal(item, indent + 4) for item in value]
        opening, closing = "[]" if isinstance(value, list) else "()"
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    elif isinstance(value, str | Path):
        return repr(str(value)).replace("{", r"\x7b")
    else:
        return repr(value.__name__ if isinstance(value, type) else value)
    flat = ", ".join(items)
    if isinstance(value, tuple) and len(items) == 1:
        flat += ","
    if "\n" not in flat and indent + taken + len(opening + flat) + 2 <= LINE:
        return opening + flat + closing
    lines = [""]
    for item in items:  # plain values share lines
        shares = not isinstance(value, Mapping) and "\n" not in lines[-1] + item
        if lines[-1] and not (shares and indent + len(lines[-1] + item) + 6 <= LINE):
            lines.append("")
        lines[-1] += f"{item}, "
    body = "".join(f"{' ' * (indent + 4)}{line.rstrip()}\n" for line in lines)
    return f"{opening}\n{body}{' ' * indent}{closing}"


def source_of(settings: Mapping) -> str:
    return "".join(f"{key} = {literal(item, 0, len(key) + 3)}\n" for key, item in settings.items())


class TextSafeConfig(Config):
    """A config whose every copy reads back as it was, whatever its strings hold."""

    @property
    def pretty_text(self) -> str:
        return source_of(self.to_dict())


def shipped_configs() -> list[str]:
    paths = (path.relative_to(CONFIGS) for path in CONFIGS.glob("*/*.py"))
    return sorted(path.as_posix() for path in paths if path.parts[0] != "_base_")


def find_config(name: str | Path) -> Path:
    """A file, or a shipped config's name, with or without ``configs/`` and ``.py``."""
    shipped = CONFIGS / str(name).removeprefix("configs/")
    for path in (Path(name).expanduser(), shipped, Path(f"{shipped}.py")):
        if path.is_file():
            return path
    raise InputError(
        f"{name} is neither a data folder nor a config. `mmseg-moe configs` lists the shipped ones."
    )


def read_config(name: str | Path) -> Config:
    path = find_config(name)
    try:
        cfg = Config.fromfile(str(path))
    except Exception as error:  # a config is a program
        cause = f"{type(error).__name__}: {first_line(error.__cause__ or error)}"
        if "custom modules" in str(error):
            cause += ". Add the folder that holds that module to the path in PYTHONPATH"
        if "pkg_resources" in cause:
            cause = (
                "a `package::` base needs pkg_resources. Give the base's path, "
                "or run: pip install 'setuptools<81'"
            )
        raise InputError(f"Cannot load {path}: {cause}") from error
    return TextSafeConfig(cfg._cfg_dict, cfg_text=cfg.text or " ", filename=cfg.filename)


def as_list(value: Any) -> list:
    """mmengine takes one part or several."""
    return [value] if isinstance(value, Mapping) else list(value or ())


def find_typed_dicts(value: Any) -> Iterator[dict]:
    """Every ``dict(type=...)`` at any depth."""
    if isinstance(value, dict):
        if "type" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from find_typed_dicts(item)


def dataset_configs(cfg: Any, loaders: tuple[str, ...] = ("train", "val", "test")) -> Iterator:
    """The innermost data set configs, inside any wrappers."""
    configured = filter(None, (cfg.get(f"{name}_dataloader") for name in loaders))
    pending = [loader["dataset"] for loader in configured]
    while pending:
        dataset = pending.pop(0)
        inner = as_list(dataset.get("datasets") or dataset.get("dataset"))
        pending += inner
        if not inner:
            yield dataset


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """By keys as ``--cfg-options`` spells them. Lists of plain values stay whole."""
    if isinstance(value, list | tuple):
        if not any(isinstance(item, Mapping) for item in value):
            return {key: _as_lists(value)}
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {key: getattr(value, "__name__", value)}
    parts = (flatten(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items())
    return {name: item for part in parts for name, item in part.items()}


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def differences(before: Any, after: Any) -> dict[str, tuple[Any, Any]]:
    old = flatten(before)
    new = flatten(after)
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def settle_model_config(cfg: Config, registry: Any) -> None:
    """Let each part of the model write into the config what it would otherwise look up.

    A part does so in a static method, ``settle(own_config, whole_config)``. Checkpoints then
    need no other file.
    """
    for part in find_typed_dicts(cfg.model):
        kind = registry.module_dict.get(part["type"])
        if hasattr(kind, "settle"):
            kind.settle(part, cfg)
