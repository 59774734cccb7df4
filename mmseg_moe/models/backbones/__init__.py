from .staged import CaffeNet
from .vgg import VGG16, VGGClassifierInit

__all__ = ["VGG16", "CaffeNet", "VGGClassifierInit"]
