"""A trained model, ready for images."""

from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine import ConfigDict, DefaultScope
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmseg.registry import DATASETS, MODELS
from PIL import Image

from ..checkpoints import config_from_json, read_checkpoint, require_fit, require_same_head
from ..checkpoints.stored_config import inference_parts
from ..datasets.images import MAX_PIXELS, read_image
from ..datasets.transforms import KNOWN_LOADERS
from ..errors import InputError
from ..models import ExplainableHead, MediatedClassifier
from ..models.explaining import explain_image
from ..visualization.explanation import draw_explanation
from ..visualization.label_maps import palette_of
from .configs import dataset_configs, load_config
from .runs import inline_hierarchy, use_lean_prediction

Source = str | Path | np.ndarray


class Predictor:
    """Call it with a file, or with H×W×3 RGB bytes.

    A segmenter returns H×W class indices, and a classifier each class's probability.

    Attributes:
        model: The torch module.
        config: What it was built from: ``model`` and ``test_pipeline``.
    """

    def __init__(self, model: BaseModel, config: dict, dataset_meta: dict) -> None:
        self.model, self.config = model, config
        self.classes, self.palette = list(dataset_meta["classes"]), palette_of(dataset_meta)
        steps = [step for step in config["test_pipeline"] if step["type"] not in KNOWN_LOADERS]
        if other := [step["type"] for step in steps if step["type"].startswith("Load")]:
            raise InputError(f"This model reads its input with {other[0]}: use MMSeg's own API")
        self._pipeline = Compose(steps)

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.model, MediatedClassifier)

    @property
    def explains(self) -> bool:
        return isinstance(getattr(self.model, "decode_head", None), ExplainableHead)

    def _read(self, image: Source) -> np.ndarray:
        if not isinstance(image, np.ndarray):
            return read_image(image)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(f"Expected H×W×3 uint8 RGB, got {image.shape} {image.dtype}")
        if image.size // 3 > MAX_PIXELS:
            raise InputError(f"The image has more than {MAX_PIXELS // 10**6} megapixels")
        return image

    def _pack(self, rgb: np.ndarray) -> dict:
        size = rgb.shape[:2]
        bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        return self._pipeline({"img": bgr, "img_shape": size, "ori_shape": size})

    @torch.no_grad()
    def __call__(self, image: Source) -> np.ndarray:
        batch = {key: [value] for key, value in self._pack(self._read(image)).items()}
        (sample,) = self.model.test_step(batch)
        if self.is_classifier:
            return sample.pred_score.cpu().numpy()
        dtype = torch.uint8 if len(self.classes) <= 256 else torch.int32
        return sample.pred_sem_seg.data[0].to("cpu", dtype).numpy()

    def explain(self, image: Source, labels: np.ndarray | None = None) -> Image.Image:
        """Draw the prediction and the weight maps. ``labels`` saves predicting again."""
        if not self.explains:
            raise InputError("Only this package's decode heads can draw their weights")
        rgb = self._read(image)
        labels = self(rgb) if labels is None else labels
        explanation = explain_image(self.model, self._pack(rgb)["inputs"])
        return draw_explanation(rgb, labels, explanation, self.classes, self.palette)


def load_model(
    name: str | Path, *, config: str | Path | None = None, device: str | None = None
) -> Predictor:
    """Load a zoo name, a checkpoint, a work directory, a published folder or ``hf://…``.

    Args:
        config: Needed only for a checkpoint that MMSeg's own tools wrote, or with custom types.
        device: By default a GPU, where there is one.
    """
    checkpoint = read_checkpoint(name)
    meta = checkpoint["meta"]
    dataset_meta = meta.get("dataset_meta") or {}
    if config is not None:
        cfg = load_config(config)
        inline_hierarchy(cfg)
        parts = inference_parts(cfg.to_dict())
        for dataset in dataset_configs(cfg, ("test",)) if not dataset_meta.get("classes") else ():
            dataset_meta = DATASETS.build({**dataset, "pipeline": [], "lazy_init": True}).metainfo
    elif "mmseg_moe_config" in meta:
        parts = config_from_json(meta["mmseg_moe_config"], str(name))
    else:
        raise InputError(f"{name} was not written by mmseg-moe. Pass its config with --config.")
    if not dataset_meta.get("classes"):
        raise InputError(f"{name} does not name its classes. Pass a --config that does.")
    use_lean_prediction(parts["model"])
    if parts["model"]["type"] == "MediatedClassifier":
        parts["model"]["classes"] = list(dataset_meta["classes"])
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = revert_sync_batchnorm(MODELS.build(ConfigDict(parts["model"])))
        state = {key.removeprefix("module."): t for key, t in checkpoint["state_dict"].items()}
        require_fit(model, state, str(name))
        require_same_head(model, parts["model"], meta, str(name))
        model.load_state_dict(state, strict=False)
        return Predictor(model.to(device or get_device()).eval(), parts, dataset_meta)
