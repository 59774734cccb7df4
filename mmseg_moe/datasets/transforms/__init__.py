"""Pipeline steps. Photos are BGR bytes, as in MMSeg; other bands keep the file's order."""

from .loading import LoadSceneBands, LoadSceneImage, LoadSceneMask, Relight, ScaleBands
from .resize import FitScale
