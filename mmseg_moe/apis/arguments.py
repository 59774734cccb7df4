"""What a user typed, and the config that it stands for."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mmengine import Config

from mmseg_moe.engine.optimizers.fast_optim_wrapper import use_mixed_precision
from mmseg_moe.utils.config import as_list, dataset_configs, read_config
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.paths import CONFIGS

LENGTH = "train_cfg.max_iters"


@dataclass(frozen=True)
class Flags:
    """Checkpoints keep these, so that ``--resume`` needs none repeated."""

    config: str | None = None
    data_root: str | None = None
    max_iters: int | None = None
    amp: bool = False
    fine_tune: str | None = None
    stage_two_from: str | None = None
    options: dict = field(default_factory=dict)
    wishes: dict = field(default_factory=dict)  # what a data folder's config was planned from

    def stored(self, work_dir: str | Path) -> dict:
        """A config inside the work directory is named from there, so that the two can move."""
        paths = {"config": self.config, "data_root": self.data_root}
        paths = {
            key: os.path.abspath(os.path.expanduser(path)) for key, path in paths.items() if path
        }
        if self.config and not os.path.isfile(self.config):  # a shipped config's name
            del paths["config"]
        elif self.config and os.path.dirname(str(paths["config"])) == os.path.abspath(work_dir):
            paths["config"] = f"./{Path(self.config).name}"
        return {**asdict(self), **paths}

    def over(self, earlier: dict, work_dir: Path) -> "Flags":
        """These flags, and an earlier command's where these say nothing."""
        if str(earlier.get("config")).startswith("./"):
            earlier = {**earlier, "config": str(work_dir / earlier["config"])}
        copy = work_dir / Path(str(earlier.get("config"))).name
        if os.path.isabs(gone := str(earlier.get("config"))) and not os.path.exists(gone):
            earlier = {**earlier, "config": str(copy) if copy.exists() else gone}
        merged = {**earlier, **{key: value for key, value in asdict(self).items() if value}}
        kept = earlier.get("options", {}).items()
        options = {k: v for k, v in kept if not (self.data_root and k.endswith(".data_root"))}
        options.update(self.options)
        if self.max_iters is not None:
            merged["max_iters"] = self.max_iters
            if LENGTH not in self.options:
                options.pop(LENGTH, None)
        elif LENGTH in self.options:
            merged["max_iters"] = None
        return Flags(**{**merged, "options": options})


def scale_schedule(cfg: Config, max_iters: int) -> None:
    """Stretch all that is counted in iterations. Our stages are fractions, and follow."""
    if max_iters < 1:
        raise InputError(f"--max-iters must be 1 or more, got {max_iters}")
    if "max_iters" not in (cfg.get("train_cfg") or {}):
        raise InputError("--max-iters needs a config that counts iterations, not epochs")
    ratio = max_iters / cfg.train_cfg.max_iters

    def scale(section: dict | None, *keys: str, least: int = 1) -> None:
        for key in keys:
            if section and (section.get(key) or 0) > 0:
                section[key] = max(least, round(section[key] * ratio))

    scale(cfg.train_cfg, "max_iters", "val_interval", "val_begin")
    hooks = cfg.get("default_hooks") or {}
    scale(hooks.get("checkpoint"), "interval")
    if hooks.get("logger"):
        hooks["logger"].interval = min(hooks["logger"].get("interval", 10), -(-max_iters // 10))
    for scheduler in as_list(cfg.get("param_scheduler")):
        # A warm-up of one step would stay at its starting rate for good.
        scale(scheduler, "begin", least=2)
        scale(scheduler, "end", least=scheduler.get("begin", 0) + 2)
        scale(scheduler, "T_max", "step_size", "total_steps")
        for key in {"milestones", "periods"}.intersection(scheduler):
            scheduler[key] = [max(1, round(step * ratio)) for step in scheduler[key]]


def default_work_dir(config: Path) -> Path:
    # Several families have an r18_camvid, so a shipped config's folder is part of the name.
    family = config.parent.name
    return Path(
        "work_dirs", family if (CONFIGS / family / "metafile.yaml").exists() else "", config.stem
    )


def configure(flags: Flags, work_dir: str | Path | None = None) -> Config:
    """Read the config and apply the flags. ``--max-iters`` leaves ``--cfg-options`` unscaled."""
    if flags.config is None:
        raise InputError("Name a data folder or a config")
    if flags.max_iters is not None and LENGTH in flags.options:
        raise InputError(f"Give the length once: --max-iters, or {LENGTH}")
    cfg = read_config(flags.config)
    if flags.max_iters is not None:
        scale_schedule(cfg, flags.max_iters)
    for dataset in dataset_configs(cfg) if flags.data_root is not None else ():
        dataset.data_root = flags.data_root
    try:
        cfg.merge_from_dict(flags.options)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"--cfg-options do not fit {flags.config}: {error}") from error
    if flags.amp:
        use_mixed_precision(cfg)
    starts = {"fine_tune_from": flags.fine_tune, "stage_two_from": flags.stage_two_from}
    cfg.update({key: source for key, source in starts.items() if source})
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or default_work_dir(Path(cfg.filename)))
    return cfg


def load_config(
    name: str | Path,
    *,
    data_root: str | Path | None = None,
    max_iters: int | None = None,
    work_dir: str | Path | None = None,
    options: dict | None = None,
) -> Config:
    root = None if data_root is None else str(data_root)
    return configure(Flags(str(name), root, max_iters, options=options or {}), work_dir)
