"""Training and testing from a config."""

import copy
from pathlib import Path

from mmengine import Config
from mmseg.registry import RUNNERS

from ..checkpoints import read_checkpoint
from ..engine import SafeRunner
from ..errors import InputError
from ..superclasses import read_hierarchy
from .configs import dataset_configs


def is_classifier(cfg: Config | dict) -> bool:
    return cfg["model"]["type"] == "MediatedClassifier"


def inline_hierarchy(cfg: Config) -> None:
    """Put a hierarchy file's contents in the config, so that checkpoints need no other file."""
    if isinstance(name := cfg.model.get("superclasses"), str):
        beside_data = Path(next(dataset_configs(cfg)).data_root, name)
        cfg.model.superclasses = read_hierarchy(name if Path(name).is_file() else beside_data)


def set_class_order(cfg: Config, classes: list[str]) -> None:
    cfg.model.classes = classes
    for dataset in dataset_configs(cfg):
        dataset.metainfo = {"classes": classes}


def use_lean_prediction(model: dict) -> None:
    if model["type"] in ("EncoderDecoder", "LeanEncoderDecoder"):
        model.update(type="LeanEncoderDecoder", keep_logits=False)


def build_runner(cfg: Config) -> SafeRunner:
    cfg = copy.deepcopy(cfg)
    inline_hierarchy(cfg)
    use_lean_prediction(cfg.model.get("module", cfg.model))
    cfg.setdefault("runner_type", "SafeRunner")
    return RUNNERS.build(cfg)


def train(cfg: Config) -> SafeRunner:
    runner = build_runner(cfg)
    runner.train()
    return runner


def _predict_for_voc_server(cfg: Config, out: str | Path | None, competition: str) -> Path:
    if out is None:
        raise InputError("--voc-server needs --out")
    for dataset in dataset_configs(cfg, ("test",)):
        dataset.ann_file = "ImageSets/Segmentation/test.txt"
        dataset.data_prefix = {"img_path": dataset.data_prefix["img_path"]}
    cfg.test_evaluator = {"type": "SceneParsingMetric", "format_only": True}
    return Path(out, "results", "VOC2012", "Segmentation", f"{competition}_test_cls")


def build_test_runner(cfg: Config, checkpoint: str | Path) -> SafeRunner:
    cfg = copy.deepcopy(cfg)
    cfg.load_from, cfg.resume = str(checkpoint), False
    if is_classifier(cfg):
        inline_hierarchy(cfg)
        # An extended model has its new classes last, not where their folders sort.
        saved = read_checkpoint(checkpoint)["meta"].get("dataset_meta", {}).get("classes", ())
        own = {name for members in cfg.model.superclasses.values() for name in members}
        if set(saved) == own and list(saved) != sorted(saved):
            set_class_order(cfg, list(saved))
    return build_runner(cfg)


def test(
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
    if is_classifier(cfg) and (tta or out or show_dir or experts):
        raise InputError("--tta, --out, --show-dir and --experts are for segmentation models")
    if voc_server:
        out = _predict_for_voc_server(cfg, out, voc_server)
    hooks = cfg.custom_hooks = list(cfg.get("custom_hooks") or ())
    if out or show_dir:
        folders = {"label_dir": out and str(out), "overlay_dir": show_dir and str(show_dir)}
        hooks.append({"type": "SavePredictionsHook", **folders})
    if experts:
        if tta or voc_server:
            raise InputError(
                "--experts needs labels and a single scale: drop --tta or --voc-server"
            )
        hooks.append({"type": "ExpertReportHook"})
    cfg.custom_hooks = hooks
    if tta:
        if "tta_pipeline" not in cfg:
            raise InputError("--tta needs a tta_pipeline in the config")
        for dataset in dataset_configs(cfg, ("test",)):
            dataset.pipeline = cfg.tta_pipeline
        use_lean_prediction(cfg.model)
        lean = cfg.model.type == "LeanEncoderDecoder"
        cfg.model = {**({"type": "LeanTTAModel"} if lean else cfg.tta_model), "module": cfg.model}
    runner = build_test_runner(cfg, checkpoint)
    metrics = runner.test()
    if experts:
        metrics["experts"] = next(h.report for h in runner.hooks if hasattr(h, "report")).result()
    return metrics


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it where imported
