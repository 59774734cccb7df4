"""Hooks that check, save and report on a run."""

from .checkpoint import AtomicCheckpointHook
from .console import ConsoleHook
from .detail import DetailSearchHook
from .extra_outputs import ExpertReportHook, SavePredictionsHook
from .familiarity import FamiliarityHook
from .gate_monitor import GateMonitorHook
from .guards import CheckpointFitHook, DataCheckHook, FiniteLossHook, SameBuffersHook
from .report import ReportHook
from .stages import MediatedPhaseHook, TwoStageHook
