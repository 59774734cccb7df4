from .checkpoint_hook import AtomicCheckpointHook
from .gate_monitor import GateMonitorHook
from .guards import CheckpointFitHook, DataCheckHook, FiniteLossHook, SameBuffersHook
from .loop import ResumableTrainLoop
from .phases import MediatedPhaseHook
from .precision import FastOptimWrapper
from .runner import SafeRunner
from .stages import TwoStageHook, TwoStagePolyLR
from .test_outputs import ExpertReportHook, SavePredictionsHook

__all__ = [
    "AtomicCheckpointHook",
    "FastOptimWrapper",
    "CheckpointFitHook",
    "DataCheckHook",
    "ExpertReportHook",
    "FiniteLossHook",
    "GateMonitorHook",
    "MediatedPhaseHook",
    "ResumableTrainLoop",
    "SafeRunner",
    "SameBuffersHook",
    "SavePredictionsHook",
    "TwoStageHook",
    "TwoStagePolyLR",
]
