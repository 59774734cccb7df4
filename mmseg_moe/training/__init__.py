"""One ``train``: ``flags`` give a config, ``plan`` freezes it, and ``runner`` carries it out."""

from .checkpoint_hook import AtomicCheckpointHook
from .gate_monitor import GateMonitorHook
from .guards import CheckpointFitHook, DataCheckHook, FiniteLossHook, SameBuffersHook
from .loop import ResumableTrainLoop
from .precision import FastOptimWrapper
from .progress import ConsoleHook
from .runner import SafeRunner
from .scoring_hooks import ExpertReportHook, SavePredictionsHook
from .stages import TwoStageHook, TwoStagePolyLR
from .stored_loop import StoredFeatureLoop

__all__ = [
    "AtomicCheckpointHook",
    "CheckpointFitHook",
    "ConsoleHook",
    "DataCheckHook",
    "ExpertReportHook",
    "FastOptimWrapper",
    "FiniteLossHook",
    "GateMonitorHook",
    "ResumableTrainLoop",
    "SafeRunner",
    "SameBuffersHook",
    "SavePredictionsHook",
    "StoredFeatureLoop",
    "TwoStageHook",
    "TwoStagePolyLR",
]
