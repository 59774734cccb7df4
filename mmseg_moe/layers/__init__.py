"""The papers' equations in plain torch. Shapes: B images, K classes, N experts, h×w positions."""

from .ahfa import AHFA, LevelGate
from .experts import BlockFactory, DilatedExpert, ImageExpert, plain_block, score_layer
from .explanation import Explanation
from .gates import Gate, SoftmaxGate
from .mixture import MixtureOfExperts, mix

__all__ = [
    "AHFA",
    "BlockFactory",
    "DilatedExpert",
    "Explanation",
    "Gate",
    "ImageExpert",
    "LevelGate",
    "MixtureOfExperts",
    "SoftmaxGate",
    "mix",
    "plain_block",
    "score_layer",
]
