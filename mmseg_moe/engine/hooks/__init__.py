"""Hooks that check, save and report on a run."""

from .checkpoint import AtomicCheckpointHook
from .checkpoint_fit import CheckpointFitHook
from .console import ConsoleHook
from .data_check import DataCheckHook
from .expert_report import ExpertReportHook
from .finite_loss import FiniteLossHook
from .gate_monitor import GateMonitorHook
from .mediated_phases import MediatedPhaseHook
from .report import ReportHook
from .same_buffers import SameBuffersHook
from .save_predictions import SavePredictionsHook
from .stages import TwoStageHook

__all__ = [
    "AtomicCheckpointHook",
    "CheckpointFitHook",
    "ConsoleHook",
    "DataCheckHook",
    "ExpertReportHook",
    "FiniteLossHook",
    "GateMonitorHook",
    "MediatedPhaseHook",
    "ReportHook",
    "SameBuffersHook",
    "SavePredictionsHook",
    "TwoStageHook",
]
