"""``test``: scoring a model on a data folder, or on a config's test data."""

import copy
from collections.abc import Sequence
from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner

from mmseg_moe.autoconfig.builder import LOAD_MASK
from mmseg_moe.autoconfig.scoring_config import scoring_config, stored_parts
from mmseg_moe.checkpoint import Checkpoint, locate_checkpoint, read_checkpoint
from mmseg_moe.datasets.folder_scan import DataOptions
from mmseg_moe.datasets.index import DatasetIndex, index_folder, require_group_names
from mmseg_moe.deploy.publish import mmseg_config
from mmseg_moe.engine.hooks import ExpertReportHook
from mmseg_moe.engine.run_state import state_of
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.inference.familiarity import Familiarity
from mmseg_moe.inference.load_model import ExportedSegmentor, load_model
from mmseg_moe.inference.scaling import may_be_rescaled
from mmseg_moe.inference.settings import ByClass, Settings
from mmseg_moe.utils import InputError, say
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.console import silence

from .arguments import (
    Names,
    PathLike,
    RunArgs,
    Values,
    apply_cfg_options,
    configure,
    make_args,
    running_command,
    work_dir_for_data,
)

_RUN_OPTIONS = {"source", *RunArgs.__annotations__, *DataOptions.__annotations__} - {"scale"}


def test(
    source: PathLike,
    model: PathLike,
    *,
    detail: float | None = None,
    threshold: ByClass | None = None,
    min_area: ByClass | None = None,
    scale: str | None = None,
    tta: bool = False,
    out: PathLike | None = None,
    show_dir: PathLike | None = None,
    show: bool = False,
    wait_time: float = 2,
    experts: bool = False,
    voc_server: str | None = None,
    work_dir: PathLike | None = None,
    launcher: str = "none",
    data_root: PathLike | None = None,
    cfg_options: dict | None = None,
    classes: Names | None = None,
    mask_values: Values | None = None,
    void: Values | None = None,
    mask_suffix: str | None = None,
    masks: PathLike | Sequence[PathLike] | None = None,
    images: PathLike | None = None,
    exif: str | None = None,
    empty: str | None = None,
    group_by: str | None = None,
    seed: int | None = None,
) -> dict:
    """Score a model, and return the figures. The keywords are the flags of ``mmseg-moe test``.

    ``mIoU`` is NaN if the model has trained on every image, and no part of it is blind to them.

    Args:
        source: A folder or zip of labelled images, a config file, or a shipped config's name.
        model: Whatever ``load_model`` takes.
    """
    args = make_args(**{name: value for name, value in locals().items() if name in _RUN_OPTIONS})
    out, show_dir = (folder and Path(folder).expanduser() for folder in (out, show_dir))
    options: dict = {"tta": tta, "experts": experts, "voc_server": voc_server}
    settings = Settings(detail, threshold, min_area, scale)
    with running_command():
        path = locate_checkpoint(model)
        is_graph = path.suffix.lower() == ".onnx"
        if is_graph and (tta or show or experts or voc_server):
            raise InputError("An ONNX file takes no --tta, --show, --experts or --voc-server")
        trained = _describe_graph(path) if is_graph else read_checkpoint(model)
        cfg, index = _test_config(args, trained)
        known = Familiarity.from_meta(trained.meta)
        samples = index.samples if index and not (scale or tta or show or experts) else []
        if is_graph or any(may_be_rescaled(known, s.sample.image, s.size) for s in samples):
            _save_predictions(cfg, out, show_dir)
            return _test_as_predicted(cfg, trained, index, settings)
        if settings != Settings():
            pipelines = [cfg.get("test_dataloader"), cfg.get("tta_pipeline")]
            settings.apply(cfg.model, pipelines, trained.classes, trained.meta)
        if show:
            hook = {"draw": True, "interval": 1, "show": True, "wait_time": wait_time}
            cfg.default_hooks.visualization = {"type": "SegVisualizationHook", **hook}
        return run_test(cfg, model, out=out, show_dir=show_dir, index=index, **options)


test.__test__ = False  # type: ignore[attr-defined]  # so that users' tests can import it


def _test_config(args: RunArgs, model: Checkpoint) -> tuple[Config, DatasetIndex | None]:
    if not args.data:
        return configure(args), None
    index = index_folder(args.scan_folders()[0])
    require_group_names(index)
    cfg = scoring_config(index, model)
    apply_cfg_options(cfg, args.cfg_options)
    cfg.work_dir = str(work_dir_for_data(args.data, args.work_dir, "_test"))
    cfg.launcher = args.launcher
    return cfg, index


def _describe_graph(path: Path) -> Checkpoint:
    """An ONNX file as a checkpoint without weights."""
    predictor = load_model(path)
    names = {"classes": predictor.classes, "palette": predictor.palette}
    meta = {**predictor.meta, "mmseg_moe_config": predictor.meta["config"], "dataset_meta": names}
    return Checkpoint(str(path), path, {"meta": meta})


def _test_as_predicted(
    cfg: Config, model: Checkpoint, index: DatasetIndex | None, settings: Settings
) -> dict:
    cfg.model = {"type": ExportedSegmentor.__name__, "path": str(model.path), **settings._asdict()}
    cfg.load_from = None
    steps = mmseg_config(stored_parts(model))["test_pipeline"]
    reading = [step for step in steps if step["type"].startswith(("Load", "ScaleBands"))]
    pack = {"type": "PackSegInputs", "meta_keys": ("img_path", "label", "exif")}
    for dataset in dataset_configs(cfg, ("test",)):
        dataset.pipeline = [*reading, LOAD_MASK, pack]
    runner = build_runner(cfg, index=index)
    if list(runner.test_dataloader.dataset.metainfo["classes"]) != model.classes:
        raise InputError(f"{model.name} has the classes {model.classes}, and the data has others")
    state_of(runner).loaded = model.path
    return _score(runner)


def _score(runner: Runner) -> dict:
    metrics = runner.test()
    report = state_of(runner).report
    if report:
        with silence(runner.cfg.get("log_level") == "ERROR"):
            say(f"Report: {report}")
    for hook in runner.hooks:
        if isinstance(hook, ExpertReportHook):
            metrics["experts"] = hook.report.result()
    return metrics


def build_test_runner(
    cfg: Config, checkpoint: PathLike, index: DatasetIndex | None = None
) -> Runner:
    cfg = copy.deepcopy(cfg)
    cfg.update(load_from=str(checkpoint), resume=False)
    cfg.class_order = read_checkpoint(checkpoint).classes
    return build_runner(cfg, index=index)


def _predict_for_voc_server(cfg: Config, out: str | Path | None, competition: str) -> Path:
    if out is None:
        raise InputError("--voc-server needs --out")
    for dataset in dataset_configs(cfg, ("test",)):
        dataset.ann_file = "ImageSets/Segmentation/test.txt"
        dataset.data_prefix = {"img_path": dataset.data_prefix["img_path"]}
    cfg.test_evaluator = {"type": "SceneParsingMetric", "format_only": True}
    return Path(out, "results", "VOC2012", "Segmentation", f"{competition}_test_cls")


def _use_tta(cfg: Config) -> None:
    if "tta_pipeline" not in cfg:
        raise InputError("--tta needs a tta_pipeline in the config")
    for dataset in dataset_configs(cfg, ("test",)):
        # The checkpoint is compared with the plain pipeline, which validation still has.
        dataset.pipeline = cfg.tta_pipeline
    wrapper = cfg.get("tta_model")
    if cfg.model.type == "LeanEncoderDecoder":
        wrapper = {"type": "LeanTTAModel"}
    elif not wrapper or wrapper["type"] == "LeanTTAModel":
        wrapper = {"type": "SegTTAModel"}
    cfg.model = {**wrapper, "module": cfg.model}


def _save_predictions(cfg: Config, out: PathLike | None, show_dir: PathLike | None) -> None:
    if out or show_dir:
        hook = dict(type="SavePredictionsHook", label_dir=out and str(out))
        hook["overlay_dir"] = show_dir and str(show_dir)
        cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), hook]


def run_test(
    cfg: Config,
    checkpoint: str | Path,
    *,
    tta: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    experts: bool = False,
    voc_server: str | None = None,
    index: DatasetIndex | None = None,
) -> dict:
    """Return the metrics. With ``experts``, the experts' report is under that key."""
    cfg = copy.deepcopy(cfg)
    if "decode_head" not in cfg.model and (tta or out or show_dir or experts):
        raise InputError("--tta, --out, --show-dir and --experts are for segmentation models")
    if experts and (tta or voc_server):
        raise InputError("--experts needs labels and a single scale: drop --tta or --voc-server")
    if voc_server:
        out = _predict_for_voc_server(cfg, out, voc_server)
    _save_predictions(cfg, out, show_dir)
    if experts:
        cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), {"type": "ExpertReportHook"}]
    if tta:
        _use_tta(cfg)
    return _score(build_test_runner(cfg, checkpoint, index))
