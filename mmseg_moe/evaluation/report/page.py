"""The page itself: one file, with no script and nothing to fetch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator

from ..doubtful_labels import from_predictions
from ..score import Score
from ..scored_image import ScoredImage
from .pictures import MAX_CASES, Pictures

MAX_CONFUSIONS = 8
CHART = 420, 150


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


def _confusions(scored: Sequence[ScoredImage], classes: Sequence[dict]) -> list[dict]:
    """Ranked by what they cost the mean IoU, in which a rare class counts as much as any."""
    matrix = np.zeros((len(classes),) * 2, np.int64)
    for image in scored:
        matrix[image.confusion[:, 0], image.confusion[:, 1]] += image.confusion[:, 2]
    labelled = matrix.sum(1)
    unions = np.maximum(labelled + matrix.sum(0) - matrix.diagonal(), 1)
    wrong = matrix - np.diag(matrix.diagonal())
    cost = wrong / unions[:, None] + wrong / unions
    worst = np.unravel_index(np.argsort(-cost, axis=None)[:MAX_CONFUSIONS], cost.shape)
    return [
        {"label": classes[a], "guess": classes[b], "share": 100 * wrong[a, b] / labelled[a]}
        for a, b in zip(*worst, strict=True)
        if wrong[a, b]
    ]


def describe_images(score: Score, pictures: Pictures) -> dict:
    """Return what the page shows of the images: cases, confusions and doubtful labels."""
    scored = pictures.scored
    names = pictures.dataset.metainfo["classes"]
    classes = [
        {"name": name, "colour": f"#{bytes(colour).hex()}"}
        for name, colour in zip(names, pictures.palette, strict=False)
    ]
    doubts = []
    if score.headline == "mIoU":  # a model agrees with the labels that it has learnt by heart
        doubts = from_predictions([i.labelled for i in scored], [i.predicted for i in scored])
    by_error = sorted(scored, key=lambda image: -image.error)
    worst_count = min(MAX_CASES, -(-len(scored) // 2))
    others = by_error[worst_count:]
    ious = {
        n: row["IoU"]
        for n, row in score.classes.items()
        if row["pixels"] and row["IoU"] is not None
    }
    return {
        "classes": classes,
        "weakest": min(ious, key=ious.__getitem__, default=None),
        "confusions": _confusions(scored, classes),
        "typical": [pictures.case(image) for image in others[max(0, len(others) // 2 - 1) :][:3]],
        "worst": [pictures.case(image) for image in by_error[:worst_count]],
        "doubts": [
            {**pictures.case(scored[doubt.number], doubt.box), **doubt._asdict()}
            for doubt in doubts[:MAX_CASES]
        ],
        "doubtful_labels": [
            {
                "image": os.path.relpath(scored[doubt.number].path, pictures.root),
                "labelled": names[doubt.label],
                "predicted": names[doubt.likelier],
                "box": doubt.box,
            }
            for doubt in doubts
        ],
    }


def render(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(width=CHART[0], height=CHART[1], **content)
