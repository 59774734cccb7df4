"""A trained model, ready for images."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from PIL import Image
from torch import Tensor

from mmseg_moe.checkpoint import config_to_json
from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.io.raster import Raster, require_within_limits
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.transforms.loading import KNOWN_LOADERS
from mmseg_moe.models import ExplainableHead, LeanEncoderDecoder
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.ops import banded_logits as bands
from mmseg_moe.ops.arithmetic import fast_arithmetic
from mmseg_moe.ops.batching import map_in_batches
from mmseg_moe.utils import InputError, Output, file_digest, text_digest
from mmseg_moe.visualization.explanation import draw_explanation
from mmseg_moe.visualization.label_maps import palette_of, to_viewable_rgb

from .familiarity import NOT_CHECKED, Familiarity, Look
from .prediction import CONFIDENCE_STRIDE, Prediction, Prepared
from .preprocessing import Preprocessing, Source, UnknownStep, as_raster, is_several
from .scaling import Scaling, choose_scaling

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
        path: That file.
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
        self.path: Path | None = None
        self.band_scaling = next((step for step in steps if step["type"] == "ScaleBands"), None)
        self._bands = len(self.band_scaling["ranges"]) if self.band_scaling else None

    @cached_property
    def provenance(self) -> Provenance:
        """What its weights have seen."""
        return Provenance.from_meta(self.meta)

    @cached_property
    def _file_mark(self) -> str:
        return self.provenance.file_mark()

    @cached_property
    def identity(self) -> str:
        """Its name, and a digest of its weights and its settings."""
        assert self.path
        is_in_folder = self.path.suffix == ".pth" or self.path.name == PUBLISHED_NAME
        name = self.path.absolute().parent.name if is_in_folder else self.path.stem
        return f"{name}@{text_digest(file_digest(self.path), config_to_json(self.config))[:8]}"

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
        self.familiarity = Familiarity.from_meta(self.meta)
        self.keeps_probabilities = False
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
    def min_areas(self) -> dict[str, int] | None:
        """Those that its run recommends, by class."""
        return self.meta.get("score_details", {}).get("min_areas")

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
        return bands.of_sample(self.model.test_step(batch)[0])

    def prepare(self, image: Source) -> Prepared:
        """All that comes before the network, which another thread may do."""
        raster = self.read(image)
        if self.input is None:
            return Prepared(raster)
        usual = Scaling(self.input, self.model.windows)
        scaling = choose_scaling(raster, usual, self.config, self.familiarity, self.look_at)
        return Prepared(raster, scaling.input.prepare(raster), scaling.windows, scaling.note)

    def look_at(self, image: Prepared) -> Look:
        """Return what ``Familiarity`` judges an image by."""

        def convert(logits: bands.BandedLogits, _: Prepared) -> Look:
            bands.labels([logits], 0.5)  # windows run as they are read
            return Look.of(image.pixels, image.raster.pixels.shape, logits.features)

        small = Raster("", image.pixels[::8, ::8])  # the size of the labels, which are thrown away
        return self._map_logits(convert, [image._replace(raster=small)])[0]

    @torch.no_grad()
    def _map_logits(
        self, convert: Callable[[bands.BandedLogits, Prepared], T], prepared: Sequence[Prepared]
    ) -> list[T]:
        """Call ``convert`` on each image's logits, which have the image's own size."""
        spec = self.input
        if spec is None:
            return [convert(self._through_mmseg(item.raster), item) for item in prepared]
        sizes = [spec.padded_size(*item.pixels.shape[:2]) for item in prepared]

        def predict(indices: list[int]) -> list[T]:
            batch = [prepared[index] for index in indices]
            height, width = sizes[indices[0]]
            if any(height * width > item.windows.above for item in batch):
                logits = [self._in_windows(item, (height, width)) for item in batch]
            else:
                whole = slice(0, height), slice(0, width)
                inputs = [spec.window(item.pixels, *whole, self.device) for item in batch]
                logits = self._network(torch.cat(inputs))
            results = []
            for item, rows in zip(batch, logits, strict=True):
                tall, wide = item.pixels.shape[:2]
                rows = bands.cropped(rows, 0, width - wide, 0, height - tall)
                rows = bands.resized(rows, item.raster.pixels.shape[:2], self.model.align_corners)
                results.append(convert(rows, item))
            return results

        return map_in_batches(predict, sizes, self.device)

    def _in_windows(self, item: Prepared, size: tuple[int, int]) -> bands.BandedLogits:
        def run(down: slice, across: slice) -> bands.BandedLogits:
            assert self.input
            return self._network(self.input.window(item.pixels, down, across, self.device))[0]

        return item.windows.rows(run, *size, self.model.out_channels)

    def _to_prediction(self, logits: bands.BandedLogits, item: Prepared) -> Prediction:
        tops: list[Tensor] = []
        every: list[Tensor] = []
        logits = bands.watched(logits, CONFIDENCE_STRIDE, lambda p: tops.append(p.amax(2)))
        if self.keeps_probabilities:
            size = 4 * logits.height * logits.width * len(self.classes)
            require_within_limits(f"The probabilities of {item.raster.name}", 0, size)
            logits = bands.watched(logits, 1, lambda p: every.append(p.cpu().permute(2, 0, 1)))
        threshold = self.model.decode_head.threshold if logits.classes == 1 else None
        dtype = torch.uint8 if len(self.classes) <= 256 else torch.int32
        labels = bands.labels([logits], threshold, self.model.test_cfg, dtype)
        unfamiliar = NOT_CHECKED
        if self.familiarity and self.input and logits.features:
            look = Look.of(item.pixels, item.raster.pixels.shape, logits.features)
            unfamiliar = self.familiarity.objection(look)
        probabilities = torch.cat(every, 1).numpy() if every else None
        confidence = torch.cat(tops).cpu().numpy()
        prediction = Prediction(labels.cpu().numpy(), confidence, unfamiliar, probabilities)
        if item.raster.missing is not None and len(self.classes) <= IGNORE_INDEX:
            prediction.mark_no_data(item.raster.missing, IGNORE_INDEX)
        return prediction

    def predict(self, prepared: Sequence[Prepared]) -> list[Prediction]:
        return self._map_logits(self._to_prediction, prepared)

    def _each(self, images: Any, convert: Callable[[bands.BandedLogits, Prepared], object]) -> Any:
        several = images if is_several(images) else [images]
        results = []
        for start in range(0, len(several), IMAGES_AT_ONCE):
            prepared = [*map(self.prepare, several[start : start + IMAGES_AT_ONCE])]
            results += self._map_logits(convert, prepared)
        return results if is_several(images) else results[0]

    def __call__(self, image: Source | Sequence[Source]) -> Any:
        return self._each(image, lambda logits, item: self._to_prediction(logits, item).labels)

    def probabilities(self, image: Source | Sequence[Source]) -> Any:
        """K×H×W floats that sum to one over the classes."""
        return self._each(image, lambda logits, _: bands.probabilities(logits).numpy())

    def result(self, image: Source | Sequence[Source]) -> Any:
        """A ``Prediction``: the ``labels``, and why the image is ``unfamiliar``, if it is."""
        return self._each(image, self._to_prediction)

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
