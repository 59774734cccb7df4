from .dinov2 import DINOv2
from .side_by_side import SideBySide
from .vgg import VGG16, VGGClassifierInit

__all__ = ["VGG16", "DINOv2", "SideBySide", "VGGClassifierInit"]
