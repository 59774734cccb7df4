from .checkpoint_hook import AtomicCheckpointHook
from .guards import CheckpointFitHook, DataCheckHook, FiniteLossHook
from .inspection import ExpertReportHook, GateMonitorHook, SavePredictionsHook
from .loop import ResumableTrainLoop
from .phases import MediatedPhaseHook
from .precision import BFloat16OptimWrapper
from .runner import SafeRunner
from .stages import TwoStageHook, TwoStagePolyLR

__all__ = [
    "AtomicCheckpointHook",
    "BFloat16OptimWrapper",
    "CheckpointFitHook",
    "DataCheckHook",
    "ExpertReportHook",
    "FiniteLossHook",
    "GateMonitorHook",
    "MediatedPhaseHook",
    "ResumableTrainLoop",
    "SafeRunner",
    "SavePredictionsHook",
    "TwoStageHook",
    "TwoStagePolyLR",
]
