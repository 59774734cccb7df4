"""``test``: scoring a model on a data folder, or on a config's test data."""

import copy
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.runner import Runner

from mmseg_moe.autoconfig.scoring_config import scoring_config
from mmseg_moe.checkpoint import locate_checkpoint, read_checkpoint
from mmseg_moe.engine.hooks import ExpertReportHook
from mmseg_moe.engine.run_state import state_of
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.console import say, silence
from mmseg_moe.utils.errors import InputError

from .arguments import apply_cfg_options, configure, make_args, work_dir_for_data
from .command_scope import running_command
from .score_onnx import score_onnx


def test(
    source: str | Path,
    model: str | Path,
    *,
    tta: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    show: bool = False,
    wait_time: float = 2,
    experts: bool = False,
    voc_server: str | None = None,
    **options: Any,
) -> dict:
    """Score ``model`` as ``mmseg-moe test`` does, and return the metrics, such as ``mIoU``.

    Args:
        source: A folder or zip of labelled images, a config file, or a shipped config's name.
        model: Whatever ``load_model`` takes.
        **options: The command's other options, such as ``work_dir`` or ``data_root``.
    """
    args = make_args(source, **options)
    with running_command():
        path = locate_checkpoint(model)
        if path.suffix.lower() == ".onnx":
            if tta or out or show_dir or show or experts or voc_server:
                raise InputError("An ONNX file is only scored. For masks, use `predict`.")
            return score_onnx(args, path)
        if args.data:
            cfg = scoring_config(args.data, model, args.data_options)
            apply_cfg_options(cfg, args.cfg_options)
            cfg.work_dir = str(work_dir_for_data(args.data, args.work_dir, "_test"))
            cfg.launcher = args.launcher
        else:
            cfg = configure(args)
        if show:
            hook = {"draw": True, "interval": 1, "show": True, "wait_time": wait_time}
            cfg.default_hooks.visualization = {"type": "SegVisualizationHook", **hook}
        return run_test(
            cfg, model, tta=tta, out=out, show_dir=show_dir, experts=experts, voc_server=voc_server
        )


test.__test__ = False  # type: ignore[attr-defined]  # so that users' tests can import it


def build_test_runner(cfg: Config, checkpoint: str | Path) -> Runner:
    cfg = copy.deepcopy(cfg)
    cfg.update(load_from=str(checkpoint), resume=False)
    cfg.class_order = read_checkpoint(checkpoint).classes
    return build_runner(cfg)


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
    lean = cfg.model.type == "LeanEncoderDecoder"
    wrapper = {"type": "LeanTTAModel"} if lean else cfg.get("tta_model", {"type": "SegTTAModel"})
    if not lean and wrapper["type"] == "LeanTTAModel":
        wrapper = {"type": "SegTTAModel"}
    cfg.model = {**wrapper, "module": cfg.model}


def run_test(
    cfg: Config,
    checkpoint: str | Path,
    *,
    tta: bool = False,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    experts: bool = False,
    voc_server: str | None = None,
) -> dict:
    """Return the metrics. With ``experts``, the experts' report is under that key."""
    cfg = copy.deepcopy(cfg)
    if "decode_head" not in cfg.model and (tta or out or show_dir or experts):
        raise InputError("--tta, --out, --show-dir and --experts are for segmentation models")
    if experts and (tta or voc_server):
        raise InputError("--experts needs labels and a single scale: drop --tta or --voc-server")
    if voc_server:
        out = _predict_for_voc_server(cfg, out, voc_server)
    hooks = list(cfg.get("custom_hooks") or ())
    if out or show_dir:
        folders = {"label_dir": out and str(out), "overlay_dir": show_dir and str(show_dir)}
        hooks.append({"type": "SavePredictionsHook", **folders})
    if experts:
        hooks.append({"type": "ExpertReportHook"})
    cfg.custom_hooks = hooks
    if tta:
        _use_tta(cfg)
    runner = build_test_runner(cfg, checkpoint)
    metrics = runner.test()
    report = state_of(runner).report
    if report:
        with silence(cfg.get("log_level") == "ERROR"):
            say(f"Report: {report}")
    for hook in runner.hooks:
        if isinstance(hook, ExpertReportHook):
            metrics["experts"] = hook.report.result()
    return metrics
