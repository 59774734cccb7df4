"""How much one step sees. A short budget does far better with many small steps."""

from typing import NamedTuple

from mmengine.device import get_device

from mmseg_moe.layers.vision_transformer import PATCH

from .scale import Scale

WANTED_STEPS = 1500


class BatchShape(NamedTuple):
    """``on_object`` is how often a crop is placed on a class: a small one holds few by chance."""

    size: int
    crop: int
    on_object: float

    @property
    def pixels(self) -> int:
        return self.size * self.crop**2

    def within(self, scale: Scale) -> "BatchShape":
        side = max(1, int(scale.pixels**0.5) // scale.multiple) * scale.multiple
        return self._replace(crop=min(self.crop, side))


# From the usual to the smallest, each about half of the one before.
ON_STORED_FEATURES = (
    BatchShape(6, 16 * PATCH, 0.2),
    BatchShape(4, 14 * PATCH, 0.4),
    BatchShape(4, 10 * PATCH, 0.6),
)
ON_IMAGES = (BatchShape(4, 256, 0.2), BatchShape(4, 192, 0.4), BatchShape(4, 128, 0.6))
ON_A_GPU = BatchShape(8, 28 * PATCH, 0.2)


def batch_choices(scale: Scale, *, stores_features: bool, tunes: bool) -> list[BatchShape]:
    """From the largest to the smallest."""
    if get_device() == "cuda":
        return [ON_A_GPU.within(scale)]
    shapes = ON_STORED_FEATURES if stores_features else ON_IMAGES
    ladder = [batch.within(scale) for batch in shapes]
    usual = ladder[0]._replace(crop=336).within(scale) if tunes else ladder[0]
    if not stores_features and usual.crop <= ON_IMAGES[-1].crop:
        return [usual._replace(size=8)]
    return [usual] if tunes else [usual, *(b for b in ladder if b.pixels < usual.pixels)]


def largest_in_time(batches: list[BatchShape], steps: float) -> BatchShape:
    """``steps`` is how many of the first there is time for."""
    enough = (b for b in batches if steps * batches[0].pixels / b.pixels >= WANTED_STEPS)
    return next(enough, batches[-1])
