"""The paper's Figure 9, for any head that can explain itself."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from mmseg_moe.layers import Explanation
from mmseg_moe.utils.palettes import distinct_colours

from .label_maps import Palette, blend, text_and_font

PANEL_PIXELS = 480
MAX_LEGEND_ENTRIES = 18


def weight_maps(explanation: Explanation, size: Sequence[int]) -> np.ndarray:
    """The first image's weights as N×H×W, in the order of ``explanation.parts()``."""
    maps = [F.interpolate(w[:1].float(), size, mode="bilinear") for *_, w in explanation.parts()]
    return torch.cat(maps)[:, 0].detach().cpu().numpy()


def weight_strip(explanation: Explanation) -> np.ndarray:
    """The weight maps side by side as RGB bytes, on one scale from 0 to 1."""
    maps = weight_maps(explanation, explanation.logits.shape[2:])
    grey = np.hstack(list(np.pad(255 * maps, ((0, 0), (0, 0), (0, 1))).astype(np.uint8)))
    return cv2.applyColorMap(grey, cv2.COLORMAP_TURBO)[..., ::-1].copy()


def draw_explanation(
    rgb: np.ndarray,
    labels: np.ndarray,
    explanation: Explanation,
    classes: Sequence[str],
    palette: Palette,
) -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import Patch

    scale = PANEL_PIXELS / max(labels.shape)
    height, width = (max(1, round(side * scale)) for side in labels.shape)
    rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
    labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST)
    present = np.bincount(labels.ravel(), minlength=len(classes))[: len(classes)]
    names = [name for name, *_ in explanation.parts()]
    maps = weight_maps(explanation, (height, width))
    rivals = (explanation.mixture or explanation).names  # levels and experts do not compete
    rival_colours = distinct_colours(len(rivals))

    columns = 3 if len(maps) in (3, 5, 6) else 4
    aspect = float(np.clip(height / width, 0.4, 1.3))
    map_rows = -(-len(maps) // columns)
    heights = [4 * aspect + 1.2, map_rows * (11 / columns * aspect + 0.4)]
    figure = Figure(figsize=(12, sum(heights)), dpi=100, layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    scene, prediction, winner = top.subplots(1, 3)
    scene.imshow(rgb)
    caption = "image"
    if explanation.looked is not None:
        looked = F.interpolate(explanation.looked.float(), (height, width))[0, 0].cpu().numpy()
        scene.imshow(0 * looked, cmap="gray", alpha=0.6 * (1 - looked))
        caption = "where it looked closely"
    # Over the scene's own colours, the classes' would not match the legend.
    grey = np.asarray(Image.fromarray(rgb).convert("L").convert("RGB"))
    prediction.imshow(blend(grey, labels, palette))
    winner.imshow(np.array(rival_colours, np.uint8)[maps[-len(rivals) :].argmax(0)])
    shown = sorted(k for k in np.argsort(-present)[:MAX_LEGEND_ENTRIES] if present[k])
    for axes, entries, colours in (
        (
            prediction,
            [text_and_font(str(classes[k]), k) for k in shown],
            [palette[k] for k in shown],
        ),
        (winner, [text_and_font(name, k) for k, name in enumerate(rivals)], rival_colours),
    ):
        patches = [Patch(color=f"#{bytes(colour).hex()}") for colour in colours]
        legend = axes.legend(
            patches, [""] * len(patches), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3,
            frameon=False, fontsize=9,
        )  # fmt: skip
        for text, (words, font) in zip(legend.get_texts(), entries, strict=True):
            # A name may hold `$` or start with `_`.
            properties = FontProperties(fname=font, size=9)
            text.set(text=words, parse_math=False, fontproperties=properties)

    panels = list(bottom.subplots(map_rows, columns, squeeze=False).flat)
    for axes, weights in zip(panels, maps, strict=False):
        picture = axes.imshow(weights, vmin=0, vmax=1, cmap="turbo")
    bottom.colorbar(picture, ax=panels, label="weight", shrink=0.8)
    titles = [caption, "prediction", "largest weight", *names, *[""] * columns]
    for axes, title in zip([scene, prediction, winner, *panels], titles, strict=False):
        words, font = text_and_font(title, 0)
        axes.set_title(words, parse_math=False, fontproperties=FontProperties(fname=font, size=12))
        axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
