"""Learning rate schedules."""

from .two_stage_poly_lr import TwoStagePolyLR

__all__ = ["TwoStagePolyLR"]
