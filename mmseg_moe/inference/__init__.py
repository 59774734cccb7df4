"""Using a trained model."""

from .loading import load_model
from .predictor import Predictor

__all__ = ["Predictor", "load_model"]
