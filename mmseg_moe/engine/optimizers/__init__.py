"""Mixed precision, fused steps, and Muon."""

from .fast_optim_wrapper import FastOptimWrapper
from .muon import MuonAdamW
