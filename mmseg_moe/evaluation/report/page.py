"""``report.html`` and its pictures: one file, with no script and nothing to fetch."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw

from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.scene_dataset import inner_datasets
from mmseg_moe.datasets.transforms.resize import resize_image
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.visualization.explanation import draw_explanation
from mmseg_moe.visualization.label_maps import blend, palette_of, to_viewable_rgb

from ..score import Score, image_root
from ..scored_image import ScoredImage, full_path
from .doubtful_labels import from_predictions

MAX_CASES = 6


def embedded(picture: np.ndarray | Image.Image) -> str:
    stream = io.BytesIO()
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    image.save(stream, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _outlined(rgb: np.ndarray, box: Sequence[int]) -> np.ndarray:
    picture = Image.fromarray(rgb)
    left, top, right, bottom = box
    for margin, colour in ((5, "black"), (3, "yellow")):
        corners = left - margin, top - margin, right + margin, bottom + margin
        ImageDraw.Draw(picture).rectangle(corners, outline=colour, width=2)
    return np.asarray(picture)


def _case(
    name: str, rgb: np.ndarray, maps: Sequence[np.ndarray], palette: list, box: Sequence[int] = ()
) -> dict:
    rgb = resize_image(rgb, maps[0].shape)
    grey = rgb.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2)  # so colours match the legend
    pictures = [rgb, *(blend(grey, labels, [*palette, [0, 0, 0]]) for labels in maps)]
    if box:
        pictures = [_outlined(picture, box) for picture in pictures]
    captions = zip(("image", "labels", "prediction"), map(embedded, pictures), strict=False)
    present = [label for label in np.unique(maps).tolist() if label < len(palette)]
    return {"name": name, "pictures": list(captions), "present": present}


class Pictures:
    """Draws the scored images, with their labels and predictions."""

    def __init__(self, dataset: Any, scored: Sequence[ScoredImage]) -> None:
        self.dataset = dataset
        self.scored = scored
        self.palette = palette_of(dataset.metainfo)
        items = (m.get_data_info(at) for m in inner_datasets(dataset) for at in range(len(m)))
        self.items = {full_path(item["img_path"]): item for item in items}
        self.root = image_root([item.path for item in scored])

    def image(self, item: ScoredImage) -> np.ndarray:
        info = self.items.get(item.path, {})
        try:
            raster = read_aligned(item.path, info.get("label"), info.get("exif", "apply"))
            return to_viewable_rgb(raster)
        except DataProblem:  # it came through a loader of the user's own
            return np.zeros((*item.size, 3), np.uint8)

    def case(self, item: ScoredImage, box: Sequence[int] | None = None) -> dict:
        """``box`` is a place to mark, in the image's own pixels."""
        name = os.path.relpath(item.path, self.root)
        reduced = [at * max(item.size) // max(item.full_size) for at in box or ()]
        case = _case(name, self.image(item), list(item.maps()), self.palette, reduced)
        return {**case, "error": item.error}

    def median_size(self) -> tuple[int, ...]:
        return sorted((item.full_size for item in self.scored), key=np.prod)[len(self.scored) // 2]

    def examples(self, images: dict[str, dict]) -> list[dict]:
        """The same few in every run that scores these images."""
        by_name = {os.path.relpath(item.path, self.root): item for item in self.scored}
        examples = []
        for name in sorted(images, key=lambda name: images[name]["sha256"] or name)[:MAX_CASES]:
            pictures = dict(self.case(by_name[name])["pictures"])
            examples.append({"name": name, "sha256": images[name]["sha256"] or name, **pictures})
        return examples

    def experts(self, model: Any, sample: tuple[str, torch.Tensor] | None) -> str | None:
        if sample is None or not isinstance(getattr(model, "decode_head", None), ExplainableHead):
            return None
        item = next(item for item in self.scored if item.path == full_path(sample[0]))
        explanation = explain_image(model.eval(), sample[1])
        classes = self.dataset.metainfo["classes"]
        labels = item.maps()[1]
        return embedded(
            draw_explanation(self.image(item), labels, explanation, classes, self.palette)
        )


MAX_CONFUSIONS = 8
CHART = 420, 150


def chart(title: str, points: Sequence[Sequence[float]]) -> dict:
    steps, values = np.array(points, float).T
    levels = MaxNLocator(4).tick_values(min(0, values.min()), values.max() or 1)
    low = levels[0]
    high = levels[-1]
    across = steps / max(steps.max(), 1) * CHART[0]
    places = np.stack([across, (high - values) / (high - low) * CHART[1]], 1)
    ticks = [(round(CHART[1] * (high - level) / (high - low)), f"{level:g}") for level in levels]
    return dict(title=title, points=places.round(1).tolist(), ticks=ticks, last=int(steps.max()))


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
    colours = [f"#{bytes(colour).hex()}" for colour in pictures.palette]
    classes = [{"name": name, "colour": colours[label]} for label, name in enumerate(names)]
    doubts = []
    if score.headline == "mIoU":  # a model agrees with the labels that it has learnt by heart
        doubts = from_predictions([i.labelled for i in scored], [i.predicted for i in scored])
    by_error = sorted(scored, key=lambda image: -image.error)
    worst_count = min(MAX_CASES, -(-len(scored) // 2))
    others = by_error[worst_count:]
    labelled = {name: row["IoU"] for name, row in score.classes.items() if row["pixels"]}
    ious = {name: iou for name, iou in labelled.items() if iou is not None}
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
