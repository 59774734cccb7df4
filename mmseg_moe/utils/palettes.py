"""Colours for classes that have none."""

import colorsys


def distinct_colours(count: int) -> list[list[int]]:
    """Hues a golden angle apart, so that neighbouring classes never look alike."""
    shades = ((0.75, 0.95), (0.9, 0.65), (0.45, 0.85))
    colours = (colorsys.hsv_to_rgb(0.58 + 0.381966 * i, *shades[i % 3]) for i in range(count))
    return [[round(255 * part) for part in colour] for colour in colours]
