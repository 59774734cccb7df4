"""Training batches in buffers of one shape, with what ``SegDataPreProcessor`` does to them."""

from collections.abc import Sequence

import torch
from mmengine.structures import PixelData
from mmseg.models import SegDataPreProcessor
from mmseg.structures import SegDataSample
from torch import Tensor


def padded_size(preprocessor: SegDataPreProcessor, images: Sequence[Tensor]) -> tuple[int, int]:
    """The size to which the preprocessor would pad a batch of these C×H×W images."""
    height = max(image.shape[1] for image in images)
    width = max(image.shape[2] for image in images)
    if preprocessor.size is not None:
        return max(height, preprocessor.size[-2]), max(width, preprocessor.size[-1])
    divisor = preprocessor.size_divisor or 1
    return height + -height % divisor, width + -width % divisor


def as_samples(labels: Tensor) -> list[SegDataSample]:
    """From B×1×H×W labels."""
    return [SegDataSample(gt_sem_seg=PixelData(data=own)) for own in labels]


class PaddedBatch:
    """``load`` fills the buffers from outside a CUDA graph, and ``inputs`` reads them inside it.

    Attributes:
        images: B×C×H×W, not yet normalised.
        labels: B×1×H×W.
    """

    def __init__(self, preprocessor: SegDataPreProcessor, shape: Sequence[int]) -> None:
        count, channels, height, width = shape
        device = preprocessor.device
        self.preprocessor = preprocessor
        self.images = torch.empty(shape, device=device, memory_format=torch.channels_last)
        self.labels = torch.empty((count, 1, height, width), dtype=torch.int64, device=device)
        swaps = preprocessor.channel_conversion or getattr(preprocessor, "swaps", False)
        self._swaps_channels = swaps and channels == 3
        self._mean = getattr(preprocessor, "mean", torch.zeros(1, 1, 1, device=device))
        self._std = getattr(preprocessor, "std", torch.ones(1, 1, 1, device=device))
        # The colour that becomes `pad_val` once it is normalised.
        padding = self._mean + preprocessor.pad_val * self._std
        self._padding = padding.flip(0) if self._swaps_channels else padding

    def fits(self, batch: dict) -> bool:
        height, width = padded_size(self.preprocessor, batch["inputs"])
        count, _, max_height, max_width = self.images.shape
        return len(batch["inputs"]) == count and height <= max_height and width <= max_width

    def load(self, batch: dict) -> None:
        device = self.images.device
        self.images.copy_(self._padding)
        self.labels.fill_(self.preprocessor.seg_pad_val)
        pairs = zip(batch["inputs"], batch["data_samples"], strict=True)
        for index, (image, sample) in enumerate(pairs):
            labels = sample.gt_sem_seg.data
            for buffer, source in ((self.images, image), (self.labels, labels)):
                corner = buffer[index, :, : source.shape[1], : source.shape[2]]
                corner.copy_(source.to(device, non_blocking=True))

    def inputs(self) -> Tensor:
        images = self.images.flip(1) if self._swaps_channels else self.images
        return (images - self._mean) / self._std
