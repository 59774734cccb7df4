from .cross_entropy import upsample_cross_entropy, upsample_cross_entropy_terms

__all__ = ["upsample_cross_entropy", "upsample_cross_entropy_terms"]
