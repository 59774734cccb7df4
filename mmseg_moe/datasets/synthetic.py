"""Small labelled scenes for the demo, with objects of very different sizes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmseg_moe.utils import atomic_write

CLASSES = ("sky", "ground", "house", "tree", "ball")
PALETTE = [[110, 170, 235], [130, 110, 80], [200, 70, 60], [50, 150, 70], [250, 215, 50]]


def draw_scene(rng: np.random.Generator, size: int = 128) -> tuple[np.ndarray, np.ndarray]:
    """RGB bytes and labels. Objects have random colours, so only shape and context name them."""
    horizon = int(size * rng.uniform(0.35, 0.65))
    image = Image.new("RGB", (size, size), tuple(rng.integers((90, 140, 190), 256).tolist()))
    labels = Image.new("L", (size, size), CLASSES.index("sky"))

    def paint(name: str, shape: str, points: list[float], colour: np.ndarray) -> None:
        getattr(ImageDraw.Draw(image), shape)(points, fill=tuple(colour.tolist()))
        getattr(ImageDraw.Draw(labels), shape)(points, fill=CLASSES.index(name))

    paint("ground", "rectangle", [0, horizon, size, size], rng.integers(50, (130, 130, 80)))
    for name, count, low, high in (
        ("house", 1, 0.35, 0.7),
        ("tree", 2, 0.15, 0.4),
        ("ball", 4, 0.06, 0.13),
    ):
        for _ in range(count):
            side = size * rng.uniform(low, high)
            colour = rng.integers(0, 256, 3)
            x = rng.uniform(0, size - side)
            base = rng.uniform(horizon + 4, size)
            if name == "tree":
                corners = [x, base, x + side, base, x + side / 2, base - 1.5 * side]
                paint(name, "polygon", corners, colour)
            else:
                shape = "rectangle" if name == "house" else "ellipse"
                paint(name, shape, [x, base - side, x + side, base], colour)
    noisy = np.asarray(image) + rng.normal(0, 6, (size, size, 3))
    return noisy.clip(0, 255).astype(np.uint8), np.asarray(labels)


def write_scenes(root: Path, counts: dict[str, int], size: int = 128, seed: int = 0) -> None:
    """Write ``{images,masks}/SPLIT/NNNN.png``, ``counts`` in each split, where absent."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for index in range(count):
            for kind, pixels in zip(("images", "masks"), draw_scene(rng, size), strict=True):
                path = root / kind / split / f"{index:04}.png"
                if not path.exists():
                    with atomic_write(path) as stream:
                        Image.fromarray(pixels).save(stream, "PNG")
