"""``init`` and ``train``: from the arguments to a config, and on to ``training.run.train``."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..console import say_notes
from ..errors import InputError
from ..files import Output
from ..planning.config_file import config_text
from ..planning.description import Description, Reading, describe
from ..planning.families import family_named, family_of
from ..planning.recipe import Recipe, make_recipe
from ..training.flags import Flags, configure
from ..training.process_group import start_processes
from ..training.ranks import on_first_rank
from ..training.resuming import find_earlier
from ..training.run import train
from ..training.runner import SafeRunner
from ..training.work_dir import claim
from ..weights import read_checkpoint
from ..weights.stored_config import stored_config, vetted_parts


@dataclass(frozen=True)
class Wishes:
    """What a user may say of a plan. The data and the machine decide the rest."""

    reading: Reading = Reading()
    minutes: float | None = None
    backbone: str | None = None

    def stated(self, **sources: str) -> dict:
        """By option. ``sources`` go by their last names, as their folders may move."""
        values = {**vars(self.reading), "minutes": self.minutes, "backbone": self.backbone}
        defaults = vars(Reading())
        return {
            f"--{key.replace('_', '-')}": repr(value)
            for key, value in values.items()
            if value not in (defaults.get(key), [])
        } | {key: os.path.basename(os.path.abspath(path)) for key, path in sources.items()}


def plan_data(
    data: str | Path, wishes: Wishes, fine_tune: str | None = None
) -> tuple[Description, Recipe]:
    family = family_named(wishes.backbone) if wishes.backbone else None
    if fine_tune and not family:
        stored = stored_config(read_checkpoint(fine_tune))
        if "decode_head" in stored.get("model", {}):
            family = family_of(vetted_parts(stored, fine_tune)["model"])
    described = describe(data, wishes.reading)
    return described, make_recipe(described, family, wishes.minutes)


def write_config(data: str | Path, wishes: Wishes, out: str | Path) -> tuple[Description, Recipe]:
    output = Output(out).require_free()
    if output.path.suffix != ".py":
        raise InputError(f"--out must end in .py, got {out}")
    described, recipe = plan_data(data, wishes)
    output.write(config_text(described, recipe, output.path))
    return described, recipe


def work_dir_for(data: str | Path, given: str | None, suffix: str = "") -> Path:
    """Never inside the data."""
    root = Path(data).expanduser().resolve()
    if given is None:
        folder = Path("work_dirs", (root.stem if root.is_file() else root.name) + suffix)
        return (
            Path(os.path.relpath(root.parent / folder))
            if folder.resolve().is_relative_to(root)
            else folder
        )
    if Path(given).resolve().is_relative_to(root):
        raise InputError(
            f"{given} is inside the data, where nothing is written. Choose another --work-dir."
        )
    return Path(given)


def run_planned(
    write: Callable[[Output], None],
    stated: dict,
    flags: Flags,
    work_dir: Path,
    resume: bool,
    launcher: str,
) -> SafeRunner:
    """Plan once, into the work directory, and train that config. A resumed run keeps its plan.

    Args:
        write: Makes the plan, and writes it as a config.
        stated: The wishes behind the plan. ``flags.data_root`` is the data.
    """

    def config_flags() -> Flags:
        if earlier := find_earlier(work_dir) if resume else None:
            before = earlier.flags.get("wishes", {})
            if changed := [key for key in stated if stated[key] != before.get(key)]:
                raise InputError(
                    f"{changed[0]} cannot change on --resume: the run's plan was made "
                    "without it. --max-iters changes its length, and another --work-dir "
                    "starts afresh."
                )
            return flags.over(earlier.flags, work_dir)
        output = Output.beside(work_dir / "config.py", "config")
        write(output)
        return replace(flags, config=str(output.path), data_root=None, wishes=stated)

    start_processes(launcher)
    with claim(work_dir, resume):
        flags = on_first_rank(config_flags)
        cfg = configure(flags, work_dir)
        cfg.update(resume=resume, launcher=launcher)
        return train(cfg, flags)


def train_data(
    data: str,
    wishes: Wishes,
    flags: Flags,
    work_dir: str | None,
    resume: bool = False,
    launcher: str = "none",
) -> SafeRunner:
    def write(output: Output) -> None:
        described, recipe = plan_data(data, wishes, flags.fine_tune)
        say_notes(described.found.notes)
        output.write(config_text(described, recipe, output.path, output.stamp))

    flags = replace(flags, config=None, data_root=data)
    return run_planned(
        write, wishes.stated(), flags, work_dir_for(data, work_dir), resume, launcher
    )


def train_config(
    flags: Flags, work_dir: str | None, resume: bool = False, launcher: str = "none"
) -> SafeRunner:
    if flags.config is None and not (resume and work_dir):
        raise InputError("Name a data folder or a config, or pass --resume and --work-dir")
    cfg = configure(flags, work_dir) if flags.config else None
    folder, resume = Path(work_dir or cfg.work_dir), resume or cfg.get("resume", False)  # type: ignore[union-attr]
    start_processes(launcher, cfg and (cfg.get("env_cfg") or {}).get("dist_cfg"))
    with claim(folder, resume):
        if earlier := find_earlier(folder) if resume else None:
            flags = flags.over(earlier.flags, folder)
        cfg = configure(flags, folder)
        cfg.update(resume=resume, launcher=launcher)
        return train(cfg, flags)
