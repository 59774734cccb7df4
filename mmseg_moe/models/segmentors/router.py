"""The gate that chooses where a DINOv2 looks closely."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import find_typed_dicts

SAMPLES = 4  # of the doubt, along each side of a cell


@MODELS.register_module()
class UncertaintyRouter(nn.Module):
    """Chooses the cells of which a first, half-size prediction is least sure.

    It is the ``router`` of a ``LeanEncoderDecoder``, learns nothing, and acts only in evaluation.

    Args:
        share: Of the cells, from 0 to 1. By default it is the one that ``DetailSearchHook`` has
            stored with the weights, or else 1, which is the model without a router.
    """

    stored_share: Tensor

    def __init__(self, share: float | None = None) -> None:
        super().__init__()
        if share is not None and not 0 <= share <= 1:
            raise InputError(f"The detail is a share of the image, from 0 to 1; got {share}")
        self.given_share = share
        self.register_buffer("stored_share", torch.ones(()))

    @property
    def share(self) -> float:
        return round(self.stored_share.item(), 3) if self.given_share is None else self.given_share

    def forward(self, logits: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
        """From B×K×h×w logits to the numbers of the chosen cells of a grid, and of the others."""
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        doubt = 1 - logits.float().softmax(1).amax(1, keepdim=True)
        # ONNX has no adaptive pooling for sizes that vary.
        doubt = F.interpolate(doubt, [SAMPLES * side for side in grid], mode="bilinear")
        order = F.avg_pool2d(doubt, SAMPLES).flatten(1).argsort(1, descending=True)
        count = (order.shape[1] * round(1000 * self.share) + 999) // 1000
        return order[:, :count], order[:, count:]


def has_dinov2(config: dict) -> bool:
    return any(part["type"] == "DINOv2" for part in find_typed_dicts(config))


def set_detail(model: dict, share: float) -> None:
    """Make a model's config look closely at this share of each image."""
    if has_dinov2(model) and model["type"] in ("EncoderDecoder", "LeanEncoderDecoder"):
        router = model.get("router") or {"type": UncertaintyRouter.__name__}
        model.update(type="LeanEncoderDecoder", router={**router, "share": share})
    elif share != 1:
        raise InputError("--detail is for models on DINOv2. Others always see all of an image.")
