"""``train`` and ``test``, from a config to the result."""

import copy
from pathlib import Path

from mmengine import Config
from mmseg.registry import RUNNERS

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.engine.hooks import ExpertReportHook
from mmseg_moe.engine.resolve import make_plan
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.console import say, silence
from mmseg_moe.utils.errors import InputError

from .arguments import Flags


def build_runner(cfg: Config, flags: Flags | None = None) -> SafeRunner:
    kind = RUNNERS.get(cfg.get("runner_type") or "SafeRunner")
    if kind is None:
        raise InputError(f"There is no runner_type {cfg.runner_type!r}")
    if not issubclass(kind, SafeRunner):
        return kind.from_cfg(cfg)
    return kind.from_plan(make_plan(cfg, flags))


def train(cfg: Config, flags: Flags | None = None) -> SafeRunner:
    runner = build_runner(cfg, flags)
    runner.train()
    return runner


def build_test_runner(cfg: Config, checkpoint: str | Path) -> SafeRunner:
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
    cfg.custom_hooks = hooks + [{"type": "ExpertReportHook"}] * experts
    if tta:
        _use_tta(cfg)
    runner = build_test_runner(cfg, checkpoint)
    metrics = runner.test()
    if report := getattr(runner, "report", None):
        with silence(cfg.get("log_level") == "ERROR"):
            say(f"Report: {report}")
    for hook in runner.hooks:
        if isinstance(hook, ExpertReportHook):
            metrics["experts"] = hook.report.result()
    return metrics
