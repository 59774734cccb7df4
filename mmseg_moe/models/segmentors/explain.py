import math

import torch
from mmseg.models import EncoderDecoder
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmseg_moe.layers import Explanation

MAX_PIXELS = 2048 * 2048


@torch.no_grad()
def explain_image(model: EncoderDecoder, image: Tensor) -> Explanation:
    """Explain one 3×H×W image, as a pipeline packs it, in a single pass."""
    limit = min((model.test_cfg or {}).get("slide_above", math.inf), MAX_PIXELS)
    pixels = image[0].numel()
    if (pixels) > limit:
        shrink = math.sqrt(limit / pixels)
        size = [max(1, int(side * shrink)) for side in image.shape[1:]]
        image = nn.functional.interpolate(image[None].float(), size, mode="area")[0]
    batch = model.data_preprocessor({"inputs": [image], "data_samples": [SegDataSample()]})
    explanation = model.decode_head.explain(model.extract_feat(batch["inputs"]))
    # Cut off what the preprocessor padded, so that the maps line up with the image.
    down, across = (a / b for a, b in zip(image.shape[1:], batch["inputs"].shape[2:], strict=True))

    def crop(x: Tensor) -> Tensor:
        return x[..., : math.ceil(down * x.shape[2]), : math.ceil(across * x.shape[3])]

    for part in filter(None, (explanation, explanation.mixture)):
        part.logits = crop(part.logits)
        part.predictions = [*map(crop, part.predictions)]
        part.weights = [*map(crop, part.weights)]
    return explanation
