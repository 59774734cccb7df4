"""The page itself: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image

from mmseg_moe.evaluation.pixel_counts import per_class

from .scored_image import ScoredImage

MAX_CONFUSIONS = 8
CHART = 420, 150


def embedded(picture: np.ndarray | Image.Image) -> str:
    stream = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        stream, "JPEG", quality=85
    )
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def chart(title: str, points: Sequence[Sequence[float]]) -> dict:
    steps, values = np.array(points, float).T
    levels = MaxNLocator(4).tick_values(min(0, values.min()), values.max() or 1)
    low = levels[0]
    high = levels[-1]
    places = np.stack(
        [steps / max(steps.max(), 1) * CHART[0], (high - values) / (high - low) * CHART[1]], 1
    )
    ticks = [(round(CHART[1] * (high - level) / (high - low)), f"{level:g}") for level in levels]
    return {
        "title": title,
        "points": places.round(1).tolist(),
        "ticks": ticks,
        "last": int(steps.max()),
    }


def class_tables(
    scored: Sequence[ScoredImage], classes: Sequence[str], colours: Sequence[str]
) -> dict:
    matrix = np.zeros((len(classes),) * 2, np.int64)
    for item in scored:
        matrix[item.confusion[:, 0], item.confusion[:, 1]] += item.confusion[:, 2]
    labelled = matrix.sum(1)
    scores = per_class(np.stack([matrix.diagonal(), matrix.sum(0), labelled]))["IoU"]
    shares = 100 * labelled / max(labelled.sum(), 1)
    rows = [
        {"name": name, "colour": colour, "iou": None if np.isnan(iou) else iou, "share": share}
        for name, colour, iou, share in zip(classes, colours, scores, shares, strict=True)
    ]
    # Ranked by what they cost the mean IoU, in which a rare class counts as much as any.
    unions = np.maximum(labelled + matrix.sum(0) - matrix.diagonal(), 1)
    wrong = matrix - np.diag(matrix.diagonal())
    cost = wrong / unions[:, None] + wrong / unions
    pairs = zip(
        *np.unravel_index(np.argsort(-cost, axis=None)[:MAX_CONFUSIONS], cost.shape), strict=True
    )
    confusions = [
        {"label": rows[a], "guess": rows[b], "share": 100 * wrong[a, b] / labelled[a]}
        for a, b in pairs
        if wrong[a, b]
    ]
    return {"classes": rows, "confusions": confusions}


def render(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(width=CHART[0], height=CHART[1], **content)
