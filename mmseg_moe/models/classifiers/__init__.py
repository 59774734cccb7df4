"""The image classifier of Mediated Experts."""

from .mediated_classifier import MediatedClassifier
