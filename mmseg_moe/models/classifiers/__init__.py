"""The image classifier of Mediated Experts."""

from .mediated_classifier import MediatedClassifier

__all__ = ["MediatedClassifier"]
