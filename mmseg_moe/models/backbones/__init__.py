"""Backbones that MMSeg lacks."""

from .dinov2 import DINOv2
from .side_by_side import SideBySide
from .vgg_and_caffenet import VGG16, CaffeNet, VGGClassifierInit
