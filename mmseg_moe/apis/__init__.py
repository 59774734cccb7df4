from .configs import load_config
from .predictor import Predictor, load_model
from .runs import test, train

__all__ = ["Predictor", "load_config", "load_model", "test", "train"]
