"""One ``train``: ``flags`` give a config, ``plan`` freezes it, and ``runner`` carries it out."""

from .checkpoint_hook import AtomicCheckpointHook
from .fast_loop import FastTrainLoop
from .gate_monitor import GateMonitorHook
from .guards import CheckpointFitHook, DataCheckHook, FiniteLossHook, SameBuffersHook
from .loop import ResumableTrainLoop
from .precision import FastOptimWrapper
from .progress import ConsoleHook
from .runner import SafeRunner
from .scoring_hooks import ExpertReportHook, SavePredictionsHook
from .scoring_loops import BatchedTestLoop, BatchedValLoop
from .stages import TwoStageHook, TwoStagePolyLR
from .stored_loop import StoredFeatureLoop

__all__ = [
    "AtomicCheckpointHook",
    "BatchedTestLoop",
    "BatchedValLoop",
    "CheckpointFitHook",
    "ConsoleHook",
    "DataCheckHook",
    "ExpertReportHook",
    "FastOptimWrapper",
    "FastTrainLoop",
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
