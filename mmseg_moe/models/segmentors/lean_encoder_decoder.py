"""MMSeg's segmentor with the same weights and results, in less time and memory."""

from functools import partial
from typing import Any

import torch
from mmengine import ConfigDict
from mmengine.model import BaseTTAModel
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder, SegDataPreProcessor
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import SampleList, add_prefix
from torch import Tensor, nn

from mmseg_moe.compat.layers import has_narrow_shortcut, protect_dilated_depthwise
from mmseg_moe.ops import banded_logits as rows
from mmseg_moe.ops.batching import map_in_batches
from mmseg_moe.ops.sliding_windows import SlidingWindows
from mmseg_moe.utils import InputError

from ..backbones import DINOv2
from ..decode_heads import FoldExpertsHead
from ..losses.decode import decode_losses

LOSS_STRIDE = 8  # the validation loss is of every eighth row and column
KEPT_FEATURES = 384  # of the last map: the last block of DINOv2-S


class LeanPreProcessor(SegDataPreProcessor):
    """The same values, without waiting for a GPU at each copy and each swap of channels."""

    def __init__(self, bgr_to_rgb: bool = False, rgb_to_bgr: bool = False, **kwargs: Any) -> None:
        if bgr_to_rgb and rgb_to_bgr:
            raise ValueError("Set bgr_to_rgb or rgb_to_bgr, not both")
        super().__init__(**kwargs)
        self.swaps = bgr_to_rgb or rgb_to_bgr

    def cast_data(self, data: Any) -> Any:
        self._non_blocking = self.device.type == "cuda"
        return super().cast_data(data)

    def forward(self, data: dict, training: bool = False) -> dict:
        images = self.cast_data(data["inputs"])
        if self.swaps and images[0].shape[0] == 3:
            images = [image.flip(0) for image in images]
        return super().forward({**data, "inputs": images}, training)


def _inherits(head: nn.Module, *methods: str) -> bool:
    return all(getattr(type(head), name) is getattr(BaseDecodeHead, name) for name in methods)


def fused_losses(model: EncoderDecoder, inputs: Tensor, data_samples: SampleList) -> dict:
    """What ``EncoderDecoder.loss`` returns, with upsampling and cross-entropy fused."""
    heads = {"decode": model.decode_head}
    auxiliary = getattr(model, "auxiliary_head", None)
    if isinstance(auxiliary, nn.ModuleList):
        heads.update({f"aux_{index}": head for index, head in enumerate(auxiliary)})
    elif auxiliary is not None:
        heads["aux"] = auxiliary
    features = model.extract_feat(inputs)
    losses = {}
    for prefix, head in heads.items():
        if _inherits(head, "loss", "loss_by_feat"):
            target = head._stack_batch_gt(data_samples)[:, 0]
            head_losses = decode_losses(head, head(features), target)
        else:
            head_losses = head.loss(features, data_samples, model.train_cfg)
        losses.update(add_prefix(head_losses, prefix))
    return losses


@MODELS.register_module()
class LeanEncoderDecoder(EncoderDecoder):
    """An ``EncoderDecoder`` that fuses upsampling with cross-entropy, for MMSeg's heads too.

    Args:
        channels_last: Use the memory format in which convolutions run fastest, where it is safe.
        keep_logits: ``False`` makes ``predict`` return labels alone, in bounded memory.
        frozen_backbone: Leave the backbone and neck as they are, statistics included.
        router: Such as ``dict(type='UncertaintyRouter', share=0.2)``. In evaluation, a ``DINOv2``
            then runs at half size, and at full size only in the cells that this chooses.
        test_cfg: As in MMSeg. Inputs of more than ``slide_above`` pixels always take
            windows, which are blended. ``thresholds`` and ``min_areas`` list each class's, and a
            region that is too small becomes the class ``background``.
    """

    def __init__(
        self,
        *,
        channels_last: bool = False,
        keep_logits: bool = True,
        frozen_backbone: bool = False,
        router: dict | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["test_cfg"] = ConfigDict({"mode": "whole", **(kwargs.get("test_cfg") or {})})
        preprocessor = kwargs.get("data_preprocessor")
        if isinstance(preprocessor, dict) and preprocessor.get("type") == "SegDataPreProcessor":
            kwargs["data_preprocessor"] = {**preprocessor, "type": LeanPreProcessor}
        super().__init__(**kwargs)
        self.keep_logits = keep_logits
        self.router: Any = router and MODELS.build(router)
        if self.detail < 1 and not self.can_route:
            raise InputError("Only a model on DINOv2 can look at less than all of an image")
        self.channels_last = channels_last and not has_narrow_shortcut(self)
        if self.channels_last:
            self.to(memory_format=torch.channels_last)
            protect_dilated_depthwise(self)
        parts = ["backbone", "neck"] if self.with_neck else ["backbone"]
        self._frozen_parts = parts if frozen_backbone else []
        for name in self._frozen_parts:
            getattr(self, name).requires_grad_(False)

    def train(self, mode: bool = True) -> "LeanEncoderDecoder":
        super().train(mode)
        for name in self._frozen_parts:
            getattr(self, name).eval()
        return self

    @property
    def can_route(self) -> bool:
        has_dinov2 = any(isinstance(part, DINOv2) for part in self.backbone.modules())
        return has_dinov2 and hasattr(self.backbone, "glance")

    @property
    def detail(self) -> float:
        """The share of an image on which a DINOv2 runs at full size, in evaluation."""
        return self.router.share if self.router else 1.0

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self.training or self.detail == 1:
            return super().extract_feat(inputs)
        neck: Any = self.neck if self.with_neck else tuple
        maps, refine = self.backbone.glance(inputs)
        if self.detail > 0:
            maps = refine(partial(self.router, self.decode_head(neck(maps))))
        return neck(maps)

    def loss(self, inputs: Tensor, data_samples: SampleList) -> dict:
        return fused_losses(self, inputs, data_samples)

    @property
    def windows(self) -> SlidingWindows:
        return SlidingWindows.from_test_cfg(self.test_cfg)

    def window_rows(self, inputs: Tensor) -> list[rows.BandedLogits]:
        """One pass over B×C×H×W inputs, to read at their size."""
        size = inputs.shape[2:]
        maps = self.extract_feat(inputs)
        if _inherits(self.decode_head, "predict", "predict_by_feat"):
            logits = self.decode_head.forward(maps)
        else:
            metas = [{"img_shape": size, "ori_shape": size}] * len(inputs)
            logits = self.decode_head.predict(maps, metas, self.test_cfg)
        deepest = maps[-1] if isinstance(maps[-1], Tensor) else inputs
        means = deepest[:, -KEPT_FEATURES:].flatten(2).float().mean(2)
        results = (
            rows.stored(z)._replace(features=[x]) for z, x in zip(logits, means, strict=True)
        )
        return [rows.resized(result, size, self.align_corners) for result in results]

    def _image_rows(self, image: Tensor) -> rows.BandedLogits:
        def run(down: slice, across: slice) -> rows.BandedLogits:
            return self.window_rows(image[None, :, down, across])[0]

        return self.windows.rows(run, image.shape[1], image.shape[2], self.out_channels)

    def inference(self, inputs: Tensor, batch_img_metas: list[dict]) -> Tensor:
        if inputs.shape[2] * inputs.shape[3] <= self.windows.above:
            return self.whole_inference(inputs, batch_img_metas)
        whole = [self._image_rows(image).read(0, inputs.shape[2]) for image in inputs]
        return torch.stack(whole).permute(0, 3, 1, 2)

    def test_step(self, data: dict) -> SampleList:
        """Unlike MMSeg's, this takes images of mixed sizes, and batches those that are alike."""
        pairs = zip(data["inputs"], data["data_samples"], strict=True)
        batches = ({"inputs": [image], "data_samples": [sample]} for image, sample in pairs)
        prepared = [self.data_preprocessor(batch) for batch in batches]
        images = [item["inputs"] for item in prepared]
        results = [item["data_samples"][0] for item in prepared]

        def predict(indices: list[int]) -> list[SegDataSample]:
            inputs = torch.cat([images[index] for index in indices])
            return self(inputs, [results[index] for index in indices], mode="predict")

        def predict_out_of_fold(index: int) -> SegDataSample:
            with self.decode_head.blind_to(results[index].get("fold")):
                return predict([index])[0]

        if isinstance(self.decode_head, FoldExpertsHead) and any("fold" in r for r in results):
            return [predict_out_of_fold(index) for index in range(len(results))]
        return map_in_batches(predict, [image.shape[2:] for image in images], images[0].device)

    val_step = test_step

    def _as_original(self, logits: rows.BandedLogits, meta: dict) -> rows.BandedLogits:
        """Undo the padding, the flip and the resizing, as MMSeg's ``postprocess_result`` does."""
        padding = meta.get("img_padding_size", meta.get("padding_size", (0, 0, 0, 0)))
        logits = rows.cropped(logits, *padding)
        if meta.get("flip"):
            logits = rows.flipped(logits, meta["flip_direction"])
        return rows.resized(logits, meta["ori_shape"], self.align_corners)

    def logit_rows(self, image: Tensor, meta: dict) -> rows.BandedLogits:
        """The ``seg_logits`` that MMSeg would give for one C×H×W input, to read in bands."""
        return self._as_original(self._image_rows(image), meta)

    def label(self, sample: SegDataSample, views: list[rows.BandedLogits]) -> SegDataSample:
        """Add the labels, and what a score needs of the logits: see ``ScoringEvaluator``."""
        sampled: list[Tensor] = []
        likeliest: list = []
        first = rows.watched(views[0], LOSS_STRIDE, sampled.append)
        is_object = sample.get("is_object")

        def keep_likeliest(probabilities: Tensor) -> None:
            of_objects = probabilities * is_object.to(probabilities)
            best = of_objects.topk(min(3, int(is_object.sum())), 2)
            likeliest.append((best.values, best.indices.short()))

        if is_object is not None:
            # Thresholds are tried at about the model's own resolution, however large the image.
            sample.object_stride = max(1, round(first.height / sample.get("img_shape", first)[0]))
            first = rows.watched(first, sample.object_stride, keep_likeliest)
        labels = rows.labels([first, *views[1:]], self.decode_head.threshold, self.test_cfg)
        sample.pred_sem_seg = PixelData(data=labels[None])
        sample.sampled_probabilities = torch.cat(sampled)
        if likeliest:
            sample.likeliest_object = [torch.cat(part) for part in zip(*likeliest, strict=True)]
        return sample

    def predict(self, inputs: Tensor, data_samples: SampleList | None = None) -> SampleList:
        if self.keep_logits or data_samples is None:
            samples = super().predict(inputs, data_samples)
            if self.test_cfg.get("thresholds") or self.test_cfg.get("min_areas"):
                return [self.label(sample, [rows.of_sample(sample)]) for sample in samples]
            return samples
        if inputs.shape[2] * inputs.shape[3] <= self.windows.above:
            logits = self.window_rows(inputs)
        else:
            logits = [self._image_rows(image) for image in inputs]
        pairs = zip(logits, data_samples, strict=True)
        return [self.label(sample, [self._as_original(z, sample.metainfo)]) for z, sample in pairs]


@MODELS.register_module()
class LeanTTAModel(BaseTTAModel):
    """Multi-scale and flip testing in bounded memory.

    Unlike ``SegTTAModel``, it takes the sigmoid of a binary head once, not twice.
    """

    def test_step(self, data: dict) -> SampleList:
        views = []
        for inputs, samples in zip(data["inputs"], data["data_samples"], strict=True):
            batch = self.module.data_preprocessor({"inputs": inputs, "data_samples": samples})
            pairs = zip(batch["inputs"], batch["data_samples"], strict=True)
            views.append([(s, self.module.logit_rows(image, s.metainfo)) for image, s in pairs])
        return self.merge_preds(list(zip(*views, strict=True)))

    def merge_preds(self, data_samples_list: list) -> SampleList:
        label = self.module.label
        return [label(views[0][0], [logits for _, logits in views]) for views in data_samples_list]
