"""A trained model, ready for images."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dataset import Compose
from PIL import Image
from torch import Tensor

from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.transforms.loading import KNOWN_LOADERS
from mmseg_moe.models import ExplainableHead, LeanEncoderDecoder
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.ops import banded_logits as bands
from mmseg_moe.ops.arithmetic import fast_arithmetic
from mmseg_moe.ops.batching import map_in_batches
from mmseg_moe.utils import InputError, Output
from mmseg_moe.visualization.explanation import draw_explanation
from mmseg_moe.visualization.label_maps import palette_of, to_viewable_rgb

from .preprocessing import Preprocessing, Source, UnknownStep, as_raster, is_several

CONFIDENCE_STRIDE = 4  # a softmax at every pixel would cost more than the labels do


class Prediction(NamedTuple):
    """H×W class indices.

    Attributes:
        confidence: The top probability at every fourth row and column. NaN is no data.
    """

    labels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def from_logits(
        cls, logits: bands.BandedLogits, threshold: float | None, dtype: torch.dtype
    ) -> "Prediction":
        confidence = []

        def read(start: int, stop: int) -> Tensor:
            band = logits.read(start, stop)
            sample = band[-start % CONFIDENCE_STRIDE :: CONFIDENCE_STRIDE, ::CONFIDENCE_STRIDE]
            if logits.classes == 1:
                sample = F.pad(sample, (1, 0))
            confidence.append(sample.softmax(2).amax(2))
            return band

        labels = bands.labels([logits._replace(read=read)], threshold, dtype)
        return cls(labels.cpu().numpy(), torch.cat(confidence).cpu().numpy())

    def mark_no_data(self, missing: np.ndarray, label: int) -> None:
        self.labels[missing] = label
        self.confidence[missing[::CONFIDENCE_STRIDE, ::CONFIDENCE_STRIDE]] = np.nan

    def mean_confidence(self, covered: np.ndarray | None = None, x: int = 0, y: int = 0) -> float:
        """Of the whole image, or of the pixels that a mask covers from this corner."""
        values = self.confidence
        if covered is not None:
            rows, columns = np.nonzero(covered)
            values = values[(rows + y) // CONFIDENCE_STRIDE, (columns + x) // CONFIDENCE_STRIDE]
        values = values[np.isfinite(values)]
        return round(float(values.mean()), 4) if len(values) else 0.0


T = TypeVar("T")
IMAGES_AT_ONCE = 16
KNOWN_MODULES = (
    "mmseg_moe.", "torch.nn.", "mmengine.", "mmcv.cnn.", "mmseg.models.losses.",
    "mmseg.models.backbones.resnet", "mmseg.models.utils.res_layer",
)  # fmt: skip


class BasePredictor:
    """What segmentors and classifiers share.

    Attributes:
        model: The torch module.
        config: What it was built from: ``model`` and ``test_pipeline``.
        meta: What else its file says of it.
        band_scaling: Its ``ScaleBands`` step, or ``None`` if it takes photos.
    """

    def __init__(
        self, model: Any, config: dict, dataset_meta: dict, meta: dict | None = None
    ) -> None:
        self.model = model
        self.config = config
        self.meta = meta or {}
        self.classes = list(dataset_meta["classes"])
        self.palette = palette_of(dataset_meta)
        steps = [step for step in config["test_pipeline"] if step["type"] not in KNOWN_LOADERS]
        other = [step["type"] for step in steps if step["type"].startswith("Load")]
        if other:
            raise InputError(f"This model reads its input with {other[0]}: use MMSeg's own API")
        self._pipeline = Compose(steps)
        self.band_scaling = next((step for step in steps if step["type"] == "ScaleBands"), None)
        self._bands = len(self.band_scaling["ranges"]) if self.band_scaling else None

    @cached_property
    def provenance(self) -> Provenance:
        """What its weights have seen."""
        return Provenance.from_meta(self.meta)

    @cached_property
    def _file_mark(self) -> str:
        return self.provenance.file_mark()

    def label_file(self, path: Path, source: str) -> Output:
        """Return a file for its labels, which will pass its record on to whatever trains on it."""
        return Output(path, source, self._file_mark)

    def read(self, image: Source) -> Raster:
        return as_raster(image, self._bands)

    def pack(self, raster: Raster) -> dict:
        """Through MMSeg's own pipeline."""
        size = raster.pixels.shape[:2]
        pixels = (
            raster.pixels if self._bands else cv2.cvtColor(raster.as_photo(), cv2.COLOR_RGB2BGR)
        )
        marks = {"missing": raster.missing, "transparency": raster.transparency}
        packed = self._pipeline({"img": pixels, "img_shape": size, "ori_shape": size, **marks})
        return {key: [value] for key, value in packed.items()}


def _has_only_known_parts(model: object) -> bool:
    """Whether it is our head on our backbone. A ``SideBySide`` may hold MMSeg's ResNet too."""
    if not isinstance(model, LeanEncoderDecoder) or model.with_neck:
        return False
    parts = [*model.backbone.modules(), *model.decode_head.modules()]
    sources = [type(part).__module__ for part in parts]
    return sources[0].startswith("mmseg_moe.") and all(s.startswith(KNOWN_MODULES) for s in sources)


class Predictor(BasePredictor):
    """Call it with a path, a PIL image, an array or a tensor, for H×W class indices.

    A list of them gives a list. Pixels that an image marks as no data are 255.

    Attributes:
        fast: Use bf16 where the processor has it, and otherwise int8 in our ViT. A few pixels in a
            thousand then differ from fp32's. It is on for a model whose parts are all known to us.
    """

    def __init__(
        self, model: Any, config: dict, dataset_meta: dict, meta: dict | None = None
    ) -> None:
        super().__init__(model, config, dataset_meta, meta)
        self.fast = _has_only_known_parts(model)
        self.input: Preprocessing | None = None
        self.unknown_step = type(model).__name__
        try:
            if isinstance(model, LeanEncoderDecoder) or not isinstance(model, torch.nn.Module):
                self.input = Preprocessing.from_parts(config)
        except UnknownStep as step:
            self.unknown_step = str(step)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    @property
    def detail(self) -> float:
        """The share of an image on which a DINOv2 runs at full size."""
        return getattr(self.model, "detail", 1.0)

    @property
    def explains(self) -> bool:
        return isinstance(getattr(self.model, "decode_head", None), ExplainableHead)

    def arithmetic(self) -> AbstractContextManager:
        return fast_arithmetic(self.device.type) if self.fast else nullcontext()

    def _network(self, inputs: Tensor) -> list[bands.BandedLogits]:
        with self.arithmetic():
            return self.model.window_rows(inputs)

    def _through_mmseg(self, raster: Raster) -> bands.BandedLogits:
        batch = self.pack(raster)
        if isinstance(self.model, LeanEncoderDecoder):
            batch = self.model.data_preprocessor(batch)
            return self.model.logit_rows(batch["inputs"][0], batch["data_samples"][0].metainfo)
        logits = self.model.test_step(batch)[0].seg_logits.data
        return bands.stored(logits.logit(1e-7) if len(logits) == 1 else logits)

    def prepare(self, image: Source) -> tuple[Raster, np.ndarray | None]:
        """All that comes before the network, which another thread may do."""
        raster = self.read(image)
        return raster, self.input.prepare(raster) if self.input else None

    @torch.no_grad()
    def _map_logits(
        self,
        convert: Callable[[bands.BandedLogits], T],
        prepared: Sequence[tuple[Raster, Any]],
    ) -> list[T]:
        """Call ``convert`` on each image's logits, which have the image's own size."""
        spec = self.input
        if spec is None:
            return [convert(self._through_mmseg(raster)) for raster, _ in prepared]
        sizes = [spec.padded_size(*pixels.shape[:2]) for _, pixels in prepared]

        def predict(indices: list[int]) -> list[T]:
            batch = [prepared[index] for index in indices]
            height, width = sizes[indices[0]]
            if height * width > self.model.windows.above:
                logits = [self._in_windows(pixels, (height, width)) for _, pixels in batch]
            else:
                whole = slice(0, height), slice(0, width)
                inputs = [spec.window(pixels, *whole, self.device) for _, pixels in batch]
                logits = self._network(torch.cat(inputs))
            results = []
            for (raster, pixels), rows in zip(batch, logits, strict=True):
                rows = bands.cropped(rows, 0, width - pixels.shape[1], 0, height - pixels.shape[0])
                rows = bands.resized(rows, raster.pixels.shape[:2], self.model.align_corners)
                results.append(convert(rows))
            return results

        return map_in_batches(predict, sizes, self.device)

    def _in_windows(self, pixels: np.ndarray, size: tuple[int, int]) -> bands.BandedLogits:
        def run(down: slice, across: slice) -> bands.BandedLogits:
            assert self.input
            return self._network(self.input.window(pixels, down, across, self.device))[0]

        return self.model.windows.rows(run, *size, self.model.out_channels)

    def predict(self, prepared: Sequence[tuple[Raster, Any]]) -> list[Prediction]:
        dtype = torch.uint8 if len(self.classes) <= 256 else torch.int32

        def to_prediction(logits: bands.BandedLogits) -> Prediction:
            threshold = self.model.decode_head.threshold if logits.classes == 1 else None
            return Prediction.from_logits(logits, threshold, dtype)

        results = self._map_logits(to_prediction, prepared)
        for (raster, _), prediction in zip(prepared, results, strict=True):
            if raster.missing is not None and len(self.classes) <= IGNORE_INDEX:
                prediction.mark_no_data(raster.missing, IGNORE_INDEX)
        return results

    def label(self, prepared: Sequence[tuple[Raster, Any]]) -> list[np.ndarray]:
        return [prediction.labels for prediction in self.predict(prepared)]

    def _probabilities(self, prepared: Sequence[tuple[Raster, Any]]) -> list[np.ndarray]:
        return self._map_logits(lambda rows: bands.probabilities(rows).numpy(), prepared)

    def _each(self, images: Any, job: Any) -> Any:
        if not is_several(images):
            return job([self.prepare(images)])[0]
        results = []
        for start in range(0, len(images), IMAGES_AT_ONCE):
            results += job([*map(self.prepare, images[start : start + IMAGES_AT_ONCE])])
        return results

    def __call__(self, image: Source | Sequence[Source]) -> Any:
        return self._each(image, self.label)

    def probabilities(self, image: Source | Sequence[Source]) -> Any:
        """K×H×W floats that sum to one over the classes."""
        return self._each(image, self._probabilities)

    def explain(self, image: Source, labels: np.ndarray | None = None) -> Image.Image:
        """Draw the prediction and the weight maps. ``labels`` saves predicting again."""
        if not self.explains:
            raise InputError("Only this package's decode heads can draw their weights")
        raster = self.read(image)
        labels = self(raster) if labels is None else labels
        if self.input is None:
            inputs = self.pack(raster)["inputs"][0]
        else:  # as a pipeline packs it
            pixels = self.input.prepare(raster)
            pixels = pixels if self._bands else pixels[..., ::-1]
            inputs = torch.from_numpy(pixels.copy()).permute(2, 0, 1)
        explanation = explain_image(self.model, inputs)
        rgb = to_viewable_rgb(raster)
        return draw_explanation(rgb, labels, explanation, self.classes, self.palette)
