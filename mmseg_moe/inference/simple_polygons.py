"""Outlines with few enough vertices for a person to correct."""

from collections.abc import Sequence

import cv2
import numpy as np

MIN_AGREEMENT = 0.983  # tools fill a polygon's edge differently, and should still get 98 %
# From coarse to fine, as shares of the image's side.
TOLERANCES = (0.008, 0.005, 0.0035, 0.0025, 0.0018, 0.0012, 0.0008, 0.0004, 0)
SPECK_SIDE = 4  # in tolerances
Outline = tuple[int, np.ndarray]  # a class, and N×2 vertices


def _simplify(outlines: Sequence[Outline], tolerance: float) -> list[Outline]:
    result = []
    for label, ring in outlines:
        if cv2.contourArea(ring) >= (SPECK_SIDE * tolerance) ** 2:
            # A small shape would lose its form at a tolerance that suits the image.
            own = min(tolerance, 0.02 * cv2.arcLength(ring, True))
            result.append((label, cv2.approxPolyDP(ring, own, True)[:, 0]))
    return result


def simplified(outlines: Sequence[Outline], labels: np.ndarray, background: int) -> list[Outline]:
    """The coarsest outlines that, drawn in order over ``background``, nearly give ``labels``."""
    for share in TOLERANCES:
        result = _simplify(outlines, share * labels.size**0.5)
        drawn = np.full(labels.shape, background, np.int32)
        for label, ring in result:
            cv2.fillPoly(drawn, [ring], (label,))
        has_every_class = {label for label, _ in result} == {label for label, _ in outlines}
        is_fine = share <= TOLERANCES[3]
        if (drawn == labels).mean() >= MIN_AGREEMENT and (has_every_class or is_fine):
            break
    return result
