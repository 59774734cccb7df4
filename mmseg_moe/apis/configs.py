"""Finding configs, and the changes to them that the commands' flags stand for."""

from collections.abc import Iterator
from pathlib import Path

from mmengine import Config
from mmengine.device import get_device

from ..errors import InputError
from ..resources import CONFIGS


def shipped_configs() -> list[str]:
    paths = (path.relative_to(CONFIGS) for path in CONFIGS.glob("*/*.py"))
    return sorted(path.as_posix() for path in paths if path.parts[0] != "_base_")


def find_config(name: str | Path) -> Path:
    """A file, or a shipped config's name, with or without ``configs/`` and ``.py``."""
    shipped = CONFIGS / str(name).removeprefix("configs/")
    for path in (Path(name), shipped, Path(f"{shipped}.py")):
        if path.is_file():
            return path
    raise InputError(f"There is no config {name}. `mmseg-moe configs` lists the shipped ones.")


def dataset_configs(cfg: Config, loaders: tuple[str, ...] = ("train", "val", "test")) -> Iterator:
    """The innermost data set configs, inside any wrappers."""
    pending = [cfg[key].dataset for name in loaders if cfg.get(key := f"{name}_dataloader")]
    while pending:
        dataset = pending.pop()
        inner = dataset.get("datasets") or ([dataset.dataset] if "dataset" in dataset else [])
        pending += inner
        if not inner:
            yield dataset


def scale_schedule(cfg: Config, max_iters: int) -> None:
    """Stretch all that is counted in iterations. Our stages are fractions, and follow."""
    if max_iters < 1:
        raise InputError(f"--max-iters must be 1 or more, got {max_iters}")
    if "max_iters" not in cfg.train_cfg:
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
    schedulers = cfg.get("param_scheduler") or []
    for scheduler in [schedulers] if isinstance(schedulers, dict) else schedulers:
        # A warm-up of one step would stay at its starting rate for good.
        scale(scheduler, "begin", least=2)
        scale(scheduler, "end", least=scheduler.get("begin", 0) + 2)
        scale(scheduler, "T_max", "step_size")
        if "milestones" in scheduler:
            scheduler["milestones"] = [round(step * ratio) for step in scheduler["milestones"]]


def start_at_stage_two(cfg: Config, checkpoint: str) -> None:
    """Drop stage 1 from the run, and start from a baseline's weights instead."""
    hooks = [hook for hook in cfg.get("custom_hooks") or () if hook["type"] == "TwoStageHook"]
    if not hooks:
        raise InputError("--stage-two-from needs a config with TwoStageHook")
    length = cfg.train_cfg.max_iters
    cfg.train_cfg.max_iters = length - round(hooks[0].get("switch_at", 0.5) * length)
    hooks[0]["switch_at"] = cfg.param_scheduler["switch_at"] = 0.0
    cfg.load_from = checkpoint


def use_mixed_precision(cfg: Config) -> None:
    if cfg.optim_wrapper.get("type", "OptimWrapper") not in ("OptimWrapper", "FastOptimWrapper"):
        return
    if get_device() == "cpu":
        cfg.optim_wrapper.type = "FastOptimWrapper"
    else:
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")


def load_config(
    name: str | Path,
    *,
    data_root: str | Path | None = None,
    max_iters: int | None = None,
    work_dir: str | Path | None = None,
    options: dict | None = None,
) -> Config:
    """Load a config. ``options`` are as in ``--cfg-options``, and ``max_iters`` leaves them be."""
    if max_iters is not None and "train_cfg.max_iters" in (options or {}):
        raise InputError("Give the length once: --max-iters, or train_cfg.max_iters")
    path = find_config(name)
    try:
        cfg = Config.fromfile(str(path))
        if max_iters is not None:
            scale_schedule(cfg, max_iters)
        cfg.merge_from_dict(options or {})
    except (OSError, SyntaxError, KeyError, NameError, TypeError, UnicodeError) as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    for dataset in dataset_configs(cfg) if data_root is not None else ():
        dataset.data_root = str(data_root)
    # Both model families have an r18_camvid, so a shipped config's folder is part of the name.
    family = path.parent.name if path.parent.name in ("moe_spnet", "fcn_ahfa", "mediated") else ""
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", family, path.stem))
    return cfg
