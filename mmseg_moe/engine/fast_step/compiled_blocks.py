"""``torch.compile`` for each block of a backbone. Blocks repeat, so few need compiling."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

# By class name: those of ResNets, ViTs, Swin, MiT, ConvNeXt and MobileNets.
BLOCK_NAME = re.compile(r".*(Block|Bottleneck|EncoderLayer|InvertedResidual(V3)?)")
MAX_BLOCK_VARIANTS = 64


def compilable_blocks(module: nn.Module) -> list[nn.Module]:
    if torch.__version__ < "2.5":  # it would compile every block anew
        return []
    if BLOCK_NAME.fullmatch(type(module).__name__):
        return [module]
    return [block for child in module.children() for block in compilable_blocks(child)]


@contextmanager
def compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """A graph keeps the kernels. The model stays as it was, to validate on any size of image."""
    if not blocks:
        yield
        return
    import torch._dynamo

    try:
        for block in blocks:
            # With torch's own random kernels, dropout can be checked against the plain step.
            options: dict = {"fallback_random": True}
            block.forward = torch.compile(block.forward, dynamic=False, options=options)
        more_variants = torch._dynamo.config.patch(cache_size_limit=MAX_BLOCK_VARIANTS)
        with more_variants, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")  # advice for the compiler's users
            yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)
