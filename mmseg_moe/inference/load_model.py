"""From whatever names a model to a predictor."""

import json
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import ConfigDict, DefaultScope
from mmengine.device import get_device
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.registry import DATASETS, MODELS
from torch.overrides import TorchFunctionMode

from mmseg_moe.checkpoint import TEST, Checkpoint, load, locate_checkpoint, read_checkpoint
from mmseg_moe.checkpoint.formats import own_terms
from mmseg_moe.checkpoint.stored_config import (
    inference_config,
    safe_inference_config,
    stored_config,
)
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.evaluation.score import Score
from mmseg_moe.models import MediatedClassifier
from mmseg_moe.utils import InputError, Output, find_cause, first_line, show, track
from mmseg_moe.utils.config import dataset_configs, read_config, settle_model_config

from .file_names import find_inputs
from .predict_files import Model
from .predictor import BasePredictor
from .preprocessing import is_several
from .settings import ByClass, Settings


class ClassPredictor(BasePredictor):
    """Call it with an image, for each class's probability."""

    @torch.no_grad()
    def __call__(self, image: Any) -> Any:
        if is_several(image):
            return [self(one) for one in image]
        return self.model.test_step(self.pack(self.read(image)))[0].pred_score.cpu().numpy()

    probabilities = __call__

    def write_results(
        self, inputs: Sequence[str | Path], out: str | Path, **options: Any
    ) -> list[str]:
        if options.get("explain") or options.get("polygons") or options.get("probabilities"):
            raise InputError(
                "--explain, --polygons and --probabilities are for segmentation models"
            )
        output = Output(Path(out, "predictions.json")).require_free()
        names, failures = find_inputs(inputs, Path(out))
        rankings = {}
        for file in track(names, "Predicting", len(names)):
            try:
                scores = self(file)
            except DataProblem as problem:
                failures.append(str(problem))
                continue
            best = np.argsort(-scores)[:5]
            rankings[str(file)] = {self.classes[k]: round(float(scores[k]), 4) for k in best}
        for failure in failures:
            show(failure, sys.stderr)
        output.write(json.dumps(rankings, indent=1))
        return failures


class _WithoutRandomWeights(TorchFunctionMode):
    """Drawing a ViT's weights takes longer than predicting, and the checkpoint replaces them."""

    def __torch_function__(
        self, function: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        if function is not torch.nn.init.kaiming_uniform_:
            return function(*args, **(kwargs or {}))
        return None


def _usable_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or get_device())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # by the kind of device
        raise InputError(f"Cannot use the device {name!r}: {first_line(error)}") from error
    return device


def _described_by(config: str | Path, checkpoint: Checkpoint) -> tuple[dict, dict]:
    cfg = read_config(config)
    meta = checkpoint.meta.get("dataset_meta") or {}
    cfg.class_order = checkpoint.classes
    settle_model_config(cfg, MODELS)
    if not meta.get("classes"):
        for dataset in dataset_configs(cfg, ("test",)):
            meta = DATASETS.build({**dataset, "pipeline": [], "lazy_init": True}).metainfo
    return inference_config(cfg.to_dict()), meta


def load_model(
    name: str | Path,
    *,
    config: str | Path | None = None,
    device: str | None = None,
    detail: float | None = None,
    threshold: ByClass | None = None,
    min_area: ByClass | None = None,
    scale: str | None = None,
    exact: bool = False,
) -> Any:
    """Load a zoo name, a checkpoint, a work directory, a published folder, ``hf://…`` or ONNX.

    Args:
        config: Needed only for a checkpoint that MMSeg's own tools wrote, or with custom types.
        device: By default a GPU, where there is one.
        detail: The share of each image to look at closely, in place of the model's own.
        threshold: By class, the probability from which a pixel has it, as in ``{'crack': 0.7}``.
        min_area: By class, the pixels under which a region is removed; or ``'auto'``.
        scale: Whether a large image is made of ``'tiles'``, or is one of the ``'photos'``.
        exact: Keep to fp32.
    """
    where = _usable_device(device)
    path = locate_checkpoint(name)
    settings = Settings(detail, threshold, min_area, scale)
    if path.suffix.lower() == ".onnx":
        from mmseg_moe.inference.onnx_predictor import load_onnx

        return load_onnx(path, settings)
    checkpoint = replace(read_checkpoint(path), name=str(name))
    stored = stored_config(checkpoint)
    meta: dict = checkpoint.meta | own_terms(checkpoint)
    with DefaultScope.overwrite_default_scope("mmseg"):
        if config is not None:
            parts, dataset_meta = _described_by(config, checkpoint)
        elif stored:
            parts = safe_inference_config(stored, str(name))
            dataset_meta = checkpoint.meta.get("dataset_meta", {})
        else:
            raise InputError(f"{name} was not written by mmseg-moe. Pass its config with --config.")
        if not dataset_meta.get("classes"):
            raise InputError(f"{name} does not name its classes. Pass a --config that does.")
        if not parts["test_pipeline"]:
            raise InputError("The config has no test pipeline to prepare images with")
        if parts["model"]["type"] in ("EncoderDecoder", "LeanEncoderDecoder"):  # the same labels
            parts["model"].update(type="LeanEncoderDecoder", keep_logits=False)
        settings.apply(parts["model"], parts["test_pipeline"], dataset_meta["classes"], meta)
        try:
            with _WithoutRandomWeights(), warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # MMSeg's advice on training
                model = revert_sync_batchnorm(MODELS.build(ConfigDict(parts["model"])))
        except (RuntimeError, ImportError, TypeError, KeyError) as error:
            cause = find_cause(error) or first_line(error)
            raise InputError(f"The model of {name} cannot be built here: {cause}") from error
        load(model, checkpoint, TEST, parts)
        if scale and meta.get("familiarity"):
            meta["familiarity"] = {**meta["familiarity"], "may_be_either": False, "pixel_sizes": []}
        if isinstance(model, MediatedClassifier):
            return ClassPredictor(model.to(where).eval(), parts, dataset_meta, meta)
        predictor = Model(model.to(where).eval(), parts, dataset_meta, meta)
    predictor.fast &= not exact
    predictor.path = path
    score = Score.from_meta(meta)
    if score.headline and (threshold or min_area or predictor.detail != score.detail):
        meta.update(score.with_other_settings(predictor.detail).to_meta())
    return predictor


@MODELS.register_module()
class ExportedSegmentor(BaseModel):
    """A stored model as ``predict`` runs it, in the place of a test config's model."""

    def __init__(self, path: str, **settings: Any) -> None:
        super().__init__()
        self.predictor = load_model(path, exact=True, **settings)
        self.meta = self.predictor.meta

    def forward(self, inputs: torch.Tensor, data_samples: list, mode: str = "predict") -> list:
        for sample in data_samples:
            labels = self.predictor(read_aligned(sample.img_path, sample.label, sample.exif))
            sample.pred_sem_seg = PixelData(data=torch.from_numpy(labels)[None].long())
        return data_samples

    def test_step(self, data: dict) -> list:
        return self.forward(data["inputs"], data["data_samples"])
