"""Mixed precision and fused steps."""

from .fast_optim_wrapper import FastOptimWrapper

__all__ = ["FastOptimWrapper"]
