"""Our default loss against MMSeg's on a GPU: forward and backward, with no CUDA graph."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from mmengine.device import get_device
from mmseg.registry import MODELS

from mmseg_moe.models.losses.terms import Term, compute_terms

from .measure import hardware, seconds
from .record import markdown

# Classes, batch, the logits' side, the labels' side, and the number of terms.
CASES = [
    (150, 8, 64, 512, 1),
    (150, 2, 64, 512, 1),
    (150, 8, 64, 512, 5),
    (59, 8, 98, 392, 1),
    (21, 8, 41, 328, 1),
    (21, 2, 41, 328, 1),
    (21, 8, 41, 328, 5),
    (19, 2, 128, 1024, 1),
    (2, 8, 98, 392, 1),
]
CALLS = 10  # in a row, as in training, so that Python works while the GPU does


def milliseconds(classes: int, batch: int, side: int, size: int, terms: int) -> dict[str, float]:
    device = get_device()
    shape = batch, classes, side, side
    logits = [torch.randn(shape, device=device, requires_grad=True) for _ in range(terms)]
    target = torch.randint(classes, (batch, size, size), device=device)
    target[:, : size // 16] = 255
    stock = MODELS.build({"type": "CrossEntropyLoss", "avg_non_ignore": True})

    def mmsegs() -> list[torch.Tensor]:
        upsampled = (F.interpolate(own, (size, size), mode="bilinear") for own in logits)
        return [stock(own, target, ignore_index=255) for own in upsampled]

    def ours() -> list[torch.Tensor]:
        named = [Term("loss", own) for own in logits]
        values = compute_terms(named, target, ignore_index=255, align_corners=False)
        return [value.loss for value in values]

    def job(losses: Callable[[], list[torch.Tensor]]) -> Callable[[], object]:
        return lambda: [torch.autograd.grad(losses(), logits) for _ in range(CALLS)]

    times = seconds({"MMSeg": job(mmsegs), "ours": job(ours)}, device, 4)
    return {name: 1000 * time / CALLS for name, time in times.items()}


def main() -> None:
    rows = []
    for case in CASES:
        classes, batch, side, size, terms = case
        times = milliseconds(*case)
        figures = [f"{times['MMSeg']:.2f}", f"{times['ours']:.2f}"]
        gain = f"{times['MMSeg'] / times['ours']:.1f}×"
        rows.append([classes, batch, f"{side}² to {size}²", terms, *figures, gain])
    print(hardware(get_device()))
    print(markdown(["Classes", "Batch", "Size", "Terms", "MMSeg, ms", "Ours, ms", "Gain"], rows))


if __name__ == "__main__":
    main()
