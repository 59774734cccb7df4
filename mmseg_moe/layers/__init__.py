"""The papers' equations in plain torch. Shapes: B images, K classes, N experts, h×w positions."""

from .ahfa import AHFA, LevelGate
from .experts import BlockFactory, DilatedExpert, Gate, ImageExpert, ScoreLayer, SoftmaxGate
from .explanation import Explanation
from .mixture import MixtureOfExperts, mix
from .roles import Role, Roles
