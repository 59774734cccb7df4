"""A command's arguments, and the config that they stand for."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mmengine import Config

from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan, is_data
from mmseg_moe.datasets.io.masks import Value
from mmseg_moe.datasets.mask_values import parse_value
from mmseg_moe.engine.optimizers.fast_optim_wrapper import use_mixed_precision
from mmseg_moe.engine.schedules import scale_schedule
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import CONFIGS, dataset_configs, find_config, read_config

PathLike = str | Path
Names = str | Sequence[str]
Values = str | int | Sequence  # such as '0,255', 11, [0, 255] or [(0, 0, 0)]

MODEL_LABELLED = "model-labelled"  # starts the name of each list of images that we labelled
LENGTH = "train_cfg.max_iters"
_PATHS = ("work_dir", "data_root", "fine_tune", "stage_two_from", "backbone")
# What checkpoints keep of a command, so that --resume needs nothing repeated.
_STORED = ("config", "data_root", "max_iters", "amp", "fine_tune", "stage_two_from")


@dataclass(frozen=True)
class RunArgs:
    """What ``train``, ``test`` and the like were given. Most fields are the options of that name.

    Attributes:
        data: A folder or zip, for which a config is yet to be built.
        more_data: Further folders, which only train.
        planned_with: The options with which ``config`` was built, if it was.
    """

    config: str | None = None
    data: str | None = None
    more_data: Sequence[str] = ()
    data_options: DataOptions = field(default_factory=DataOptions)
    minutes: float | None = None
    backbone: str | None = None
    fps: float | None = None
    scale: str | None = None
    masks: Sequence[str] = ()
    data_root: str | None = None
    max_iters: int | None = None
    amp: bool = False
    fine_tune: str | None = None
    stage_two_from: str | None = None
    cfg_options: dict = field(default_factory=dict)
    work_dir: str | None = None
    resume: bool = False
    launcher: str = "none"
    planned_with: dict[str, str] = field(default_factory=dict)

    def planning_options(self) -> dict[str, str]:
        """Those that only a data folder takes, by their names on the command line."""
        planning = {key: getattr(self, key) for key in ("minutes", "backbone", "fps", "scale")}
        values = {**vars(self.data_options), **planning, "masks": ", ".join(self.masks)}
        given = {k: value for k, value in values.items() if value != getattr(DataOptions, k, None)}
        return {f"--{key.replace('_', '-')}": repr(value) for key, value in given.items()}

    def scan_folders(self) -> list[FolderScan]:
        """Read the data and each further folder, each with its own ``--masks``."""
        folders = zip_longest([str(self.data), *self.more_data], self.masks, fillvalue="")
        return [FolderScan(root, replace(self.data_options, masks=m)) for root, m in folders]

    def stored(self, work_dir: str | Path) -> dict:
        """A config inside the work directory is named from there, so that the two can move."""
        stored = {key: getattr(self, key) for key in _STORED}
        if self.data_root:
            stored["data_root"] = os.path.abspath(os.path.expanduser(self.data_root))
        if self.config and os.path.isfile(self.config):  # or else it is a shipped config's name
            path = Path(os.path.abspath(self.config))
            is_inside = path.parent == Path(os.path.abspath(work_dir))
            stored["config"] = f"./{path.name}" if is_inside else str(path)
        return {**stored, "options": self.cfg_options, "wishes": self.planned_with}

    def continuing(self, stored: dict, work_dir: Path) -> "RunArgs":
        """These arguments, and an earlier command's ``stored`` ones where these say nothing."""
        values: dict = {key: getattr(self, key) or stored.get(key) for key in _STORED}
        if not (self.data_root or os.path.exists(values["data_root"] or "")):
            values["data_root"] = None  # the project has moved, and its config knows where to
        config = values["config"]
        if config and not self.config:
            copy = work_dir / Path(config).name
            is_gone = os.path.isabs(config) and not os.path.exists(config)
            if config.startswith("./") or (is_gone and copy.exists()):
                values["config"] = str(copy)
        options = dict(stored.get("options", {}))
        if self.data_root:
            options = {key: item for key, item in options.items() if not key.endswith(".data_root")}
        if self.max_iters is not None:
            values["max_iters"] = self.max_iters
            options.pop(LENGTH, None)
        elif LENGTH in self.cfg_options:
            values["max_iters"] = None
        options.update(self.cfg_options)
        return replace(self, **values, cfg_options=options, planned_with=stored.get("wishes", {}))


def _as_value(value: Value | Sequence[int]) -> Value:
    if isinstance(value, str):
        return parse_value(value)
    return value if isinstance(value, int) else tuple(value)


def _as_values(entry: Value | list) -> list[Value]:
    """One class's: a value, a list of them, ``'A+B'``, or the numbers ``'A-B'``."""
    if isinstance(entry, str):
        span = re.fullmatch(r"(\d{1,5})-(\d{1,5})", entry)
        entry = [*range(int(span[1]), int(span[2]) + 1)] if span else entry.split("+")
    return [*map(_as_value, entry)] if isinstance(entry, list) else [_as_value(entry)]


def _as_list(items: str | int | Sequence) -> list:
    if isinstance(items, int):
        return [items]
    return [item.strip() for item in items.split(",")] if isinstance(items, str) else list(items)


def _data_options(given: dict) -> DataOptions:
    if "classes" in given:
        given["classes"] = _as_list(given["classes"])
    if "mask_values" in given:
        given["mask_values"] = [_as_values(entry) for entry in _as_list(given["mask_values"])]
    given["void"] = tuple(map(_as_value, _as_list(given.get("void", ()))))
    given["images"] = str(given.get("images", ""))
    given["mask_suffix"] = given.get("mask_suffix", "").removesuffix(".png")
    options = DataOptions(**given)
    if options.exif not in ("auto", "apply", "ignore"):
        raise InputError(f"--exif takes auto, apply or ignore, not {options.exif!r}")
    if options.empty not in ("ask", "background", "skip"):
        raise InputError(f"--empty takes background or skip, not {options.empty!r}")
    return options


def make_args(source: PathLike | None, **options: Any) -> RunArgs:
    """From a data folder or a config, and a command's options. Those that are ``None`` are unset.

    Options that would do nothing are refused.
    """
    options = {key: value for key, value in options.items() if value is not None}
    # In Python, no shell has expanded a `~`.
    options.update({key: os.path.expanduser(options[key]) for key in _PATHS if key in options})
    options["more_data"] = [*map(os.path.expanduser, options.get("more_data", ()))]
    source = source and os.path.expanduser(source)
    masks = options.pop("masks", ())
    masks = [masks] if isinstance(masks, str | Path) else masks
    if len(masks) not in (0, 1 + len(options["more_data"])):
        raise InputError(
            "Give --masks once for each data folder. `--masks ''` leaves one to be found."
        )
    if options.get("scale") not in (None, "tiles", "photos"):
        raise InputError(f"--scale takes tiles or photos, not {options['scale']!r}")
    for_data = {key: options.pop(key) for key in DataOptions.__annotations__ if key in options}
    for key in options.keys() & {"minutes", "fps"}:
        if not 0 < options[key] < 1e6:
            raise InputError(f"--{key} must be more than 0, got {options[key]}")
        options[key] = float(options[key])
    args = RunArgs(
        data_options=_data_options(for_data), masks=[*map(os.path.expanduser, masks)], **options
    )
    for folder in args.more_data:
        if not (is_data(folder) and source and is_data(source)):
            raise InputError(
                f"Several sources must all be data folders or zips: {source}, {folder}"
            )
    if source and is_data(source):
        if args.data_root:
            raise InputError(f"--data-root is for a config, and {source} is a data folder")
        stated = {"--seed": repr(for_data["seed"])} if "seed" in for_data else {}
        return replace(args, data=str(source), planned_with=stated)
    if source:
        find_config(source)
    if "seed" in for_data:
        cfg_options = {**args.cfg_options, "randomness.seed": for_data["seed"]}
        unseeded = replace(args.data_options, seed=0)
        args = replace(args, cfg_options=cfg_options, data_options=unseeded)
    option = next(iter(args.planning_options()), None)
    if option:
        raise InputError(
            f"{option} is for a data folder. With a config, see --max-iters and --cfg-options."
        )
    return replace(args, config=str(source) if source else None)


def work_dir_for_data(data: str, given: str | None, suffix: str = "") -> Path:
    """Return the work directory for a data folder. It is never inside the data."""
    root = Path(data).expanduser().resolve()
    if given is not None:
        if Path(given).resolve().is_relative_to(root):
            raise InputError(
                f"{given} is inside the data, where nothing is written. Choose another --work-dir."
            )
        return Path(given)
    folder = Path("work_dirs", (root.stem if root.is_file() else root.name) + suffix)
    if folder.resolve().is_relative_to(root):
        return Path(os.path.relpath(root.parent / folder))
    return folder


def _work_dir_for_config(config: Path) -> Path:
    # Several families have an r18_camvid, so a shipped config's folder is part of the name.
    family = config.parent.name
    is_shipped = (CONFIGS / family / "metafile.yaml").exists()
    return Path("work_dirs", family if is_shipped else "", config.stem)


def apply_cfg_options(cfg: Config, options: dict) -> None:
    try:
        cfg.merge_from_dict(options)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"--cfg-options do not fit {cfg.filename}: {error}") from error


def configure(args: RunArgs) -> Config:
    """Read the config and apply the options. ``--max-iters`` leaves ``--cfg-options`` unscaled."""
    if args.config is None:
        raise InputError("Name a data folder or a config")
    if args.max_iters is not None and LENGTH in args.cfg_options:
        raise InputError(f"Give the length once: --max-iters, or {LENGTH}")
    cfg = read_config(args.config)
    if args.max_iters is not None:
        scale_schedule(cfg, args.max_iters)
    if args.data_root is not None:
        for dataset in dataset_configs(cfg):
            # It is not for further folders, nor for those that `extend` and `distill` wrote.
            is_ours = str(dataset.get("ann_file")).startswith(MODEL_LABELLED)
            if dataset.get("split") != "more" and not is_ours:
                dataset.data_root = args.data_root
    further = [dataset for dataset in dataset_configs(cfg) if dataset.get("split") == "more"]
    for dataset, folder in zip(further, args.more_data, strict=False):
        dataset.data_root = folder
    apply_cfg_options(cfg, args.cfg_options)
    if args.amp:
        use_mixed_precision(cfg)
    if args.fine_tune:
        cfg.fine_tune_from = args.fine_tune
    if args.stage_two_from:
        cfg.stage_two_from = args.stage_two_from
    work_dir = args.work_dir or cfg.get("work_dir") or _work_dir_for_config(Path(cfg.filename))
    cfg.work_dir = str(work_dir)
    cfg.resume = args.resume or cfg.get("resume", False)
    cfg.launcher = args.launcher
    return cfg


def load_config(config: str | Path, **options: Any) -> Config:
    """A config as ``train`` would read it, given these options."""
    return configure(make_args(config, **options))


@contextmanager
def running_command() -> Iterator[None]:
    """Keep out the warnings that say nothing about a user's command."""
    with warnings.catch_warnings():
        # MMSeg warns of its own calls, and suggests a binary head to every two-class model.
        warnings.filterwarnings("ignore", "``build_|For binary segmentation|Default ``avg_non")
        warnings.filterwarnings("ignore", "", FutureWarning, "mmengine|mmcv|mmseg|torch")
        yield
