"""MMSeg's segmentor with the same weights and results, in less time and memory."""

from typing import Any

import torch
from mmengine import ConfigDict
from mmengine.model import BaseTTAModel
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import SampleList, add_prefix
from torch import Tensor, nn

from ..compat.depthwise import protect_dilated_depthwise
from ..ops import rows
from .losses.decode import decode_losses

TEST_DEFAULTS = {
    "mode": "whole",
    "slide_above": 2048 * 2048,
    "crop_size": (1024, 1024),
    "stride": (896, 896),
}


def _inherits(head: nn.Module, *methods: str) -> bool:
    return all(getattr(type(head), name) is getattr(BaseDecodeHead, name) for name in methods)


@MODELS.register_module()
class LeanEncoderDecoder(EncoderDecoder):
    """An ``EncoderDecoder`` that fuses upsampling with cross-entropy, for MMSeg's heads too.

    Args:
        channels_last: Use the memory format in which convolutions run fastest.
        keep_logits: ``False`` makes ``predict`` return labels alone, in bounded memory.
        frozen_backbone: Leave the backbone and neck as they are, statistics included.
        test_cfg: As in MMSeg. Inputs of more than ``slide_above`` pixels always take windows.
    """

    def __init__(
        self,
        *,
        channels_last: bool = False,
        keep_logits: bool = True,
        frozen_backbone: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["test_cfg"] = ConfigDict({**TEST_DEFAULTS, **(kwargs.get("test_cfg") or {})})
        super().__init__(**kwargs)
        self.keep_logits = keep_logits
        self.channels_last = channels_last
        if channels_last:
            self.to(memory_format=torch.channels_last)
            protect_dilated_depthwise(self)
        self._frozen_parts = ["backbone", *["neck"] * self.with_neck] if frozen_backbone else []
        for name in self._frozen_parts:
            getattr(self, name).requires_grad_(False)

    def train(self, mode: bool = True) -> "LeanEncoderDecoder":
        super().train(mode)
        for name in self._frozen_parts:
            getattr(self, name).eval()
        return self

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return super().extract_feat(inputs)

    def _head_losses(
        self, head: BaseDecodeHead, features: list[Tensor], samples: SampleList
    ) -> dict:
        if not _inherits(head, "loss", "loss_by_feat"):
            return head.loss(features, samples, self.train_cfg)
        return decode_losses(head, head(features), head._stack_batch_gt(samples)[:, 0])[0]

    def _decode_head_forward_train(self, inputs: list[Tensor], data_samples: SampleList) -> dict:
        return add_prefix(self._head_losses(self.decode_head, inputs, data_samples), "decode")

    def _auxiliary_head_forward_train(self, inputs: list[Tensor], data_samples: SampleList) -> dict:
        heads = {"aux": self.auxiliary_head}
        if isinstance(self.auxiliary_head, nn.ModuleList):
            heads = {f"aux_{index}": head for index, head in enumerate(self.auxiliary_head)}
        losses = {}
        for prefix, head in heads.items():
            losses.update(add_prefix(self._head_losses(head, inputs, data_samples), prefix))
        return losses

    def _slides(self, inputs: Tensor) -> bool:
        pixels = inputs.shape[-2] * inputs.shape[-1]
        return self.test_cfg.mode == "slide" or pixels > self.test_cfg.slide_above

    def inference(self, inputs: Tensor, batch_img_metas: list[dict]) -> Tensor:
        if self._slides(inputs):
            return self.slide_inference(inputs, batch_img_metas)
        return super().inference(inputs, batch_img_metas)

    def _window_rows(self, image: Tensor) -> rows.Rows:
        size = image.shape[1:]
        if _inherits(self.decode_head, "predict", "predict_by_feat"):
            logits = self._forward(image[None])
        else:
            logits = self.encode_decode(image[None], [{"img_shape": size, "ori_shape": size}])
        return rows.resized(rows.stored(logits[0]), size, self.align_corners)

    def logit_rows(self, image: Tensor, meta: dict) -> rows.Rows:
        """The ``seg_logits`` that MMSeg would give for one 3×H×W input, to read in bands."""
        if self._slides(image):
            logits = rows.windowed(
                lambda down, across: self._window_rows(image[:, down, across]),
                (image.shape[1], image.shape[2], self.out_channels),
                self.test_cfg.crop_size,
                self.test_cfg.stride,
            )
        else:
            logits = self._window_rows(image)
        padding = meta.get("img_padding_size", meta.get("padding_size", (0, 0, 0, 0)))
        logits = rows.cropped(logits, *padding)
        if meta.get("flip"):
            logits = rows.flipped(logits, meta["flip_direction"])
        return rows.resized(logits, meta["ori_shape"], self.align_corners)

    def label(self, sample: SegDataSample, views: list[rows.Rows]) -> SegDataSample:
        sample.pred_sem_seg = PixelData(data=rows.labels(views, self.decode_head.threshold)[None])
        return sample

    def predict(self, inputs: Tensor, data_samples: SampleList | None = None) -> SampleList:
        if self.keep_logits or data_samples is None:
            return super().predict(inputs, data_samples)
        return [
            self.label(sample, [self.logit_rows(image, sample.metainfo)])
            for image, sample in zip(inputs, data_samples, strict=True)
        ]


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
        return [
            self.module.label(views[0][0], [logits for _, logits in views])
            for views in data_samples_list
        ]
