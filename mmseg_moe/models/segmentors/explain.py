import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from mmseg.models import EncoderDecoder
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmseg_moe.layers import Explanation

MAX_PIXELS = 2048 * 2048


@contextmanager
def _watching_router(model: EncoderDecoder) -> Iterator[list[Tensor]]:
    """Yield a list that gets a 1×1×h×w map of the cells that the router chooses in this thread."""
    choices = []
    thread = threading.get_ident()

    def record(router: nn.Module, arguments: tuple, cells: tuple[Tensor, Tensor]) -> None:
        if threading.get_ident() == thread:
            grid = arguments[1]
            choices.append(torch.bincount(cells[0][0], minlength=math.prod(grid)).view(1, 1, *grid))

    router = getattr(model, "router", None)
    with router.register_forward_hook(record) if router else nullcontext():
        yield choices


@torch.no_grad()
def explain_image(model: EncoderDecoder, image: Tensor) -> Explanation:
    """Explain one 3×H×W image, as a pipeline packs it, in a single pass."""
    limit = min((model.test_cfg or {}).get("slide_above", math.inf), MAX_PIXELS)
    pixels = image[0].numel()
    if pixels > limit:
        shrink = math.sqrt(limit / pixels)
        size = [max(1, int(side * shrink)) for side in image.shape[1:]]
        image = nn.functional.interpolate(image[None].float(), size, mode="area")[0]
    batch = model.data_preprocessor({"inputs": [image], "data_samples": [SegDataSample()]})
    with _watching_router(model) as choices:
        explanation = model.decode_head.explain(model.extract_feat(batch["inputs"]))
    # Cut off what the preprocessor padded, so that the maps line up with the image.
    down, across = (a / b for a, b in zip(image.shape[1:], batch["inputs"].shape[2:], strict=True))

    def crop(x: Tensor) -> Tensor:
        return x[..., : math.ceil(down * x.shape[2]), : math.ceil(across * x.shape[3])]

    for part in filter(None, (explanation, explanation.mixture)):
        part.logits = crop(part.logits)
        part.predictions = [*map(crop, part.predictions)]
        part.weights = [*map(crop, part.weights)]
    if choices:
        explanation.looked = crop(choices[0])
    elif getattr(model, "detail", 1) == 0:
        explanation.looked = torch.zeros(1, 1, 1, 1)
    return explanation
