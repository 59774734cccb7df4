"""``init`` and ``train``: from the arguments to a config, and on to ``training.run.train``."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from mmseg_moe.autoconfig.builder import Recipe, make_recipe
from mmseg_moe.autoconfig.config_file import config_text
from mmseg_moe.autoconfig.model_specs import family_named, family_of
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.stored_config import safe_inference_config, stored_config
from mmseg_moe.datasets.index import Description, Reading, describe
from mmseg_moe.engine.first_rank import on_first_rank
from mmseg_moe.engine.process_group import start_processes
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.engine.work_dir import claim_work_dir
from mmseg_moe.utils.console import say_notes
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import Output

from .arguments import Flags, configure
from .test import train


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
            family = family_of(safe_inference_config(stored, fine_tune)["model"])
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
        if earlier := find_resume_state(work_dir) if resume else None:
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
    with claim_work_dir(work_dir, resume):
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
    with claim_work_dir(folder, resume):
        if earlier := find_resume_state(folder) if resume else None:
            flags = flags.over(earlier.flags, folder)
        cfg = configure(flags, folder)
        cfg.update(resume=resume, launcher=launcher)
        return train(cfg, flags)
