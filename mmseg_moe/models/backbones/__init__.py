"""Backbones that MMSeg lacks."""

from .caffenet import CaffeNet
from .dinov2 import DINOv2
from .side_by_side import SideBySide
from .vgg import VGG16, VGGClassifierInit
