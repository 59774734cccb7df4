"""The pictures of a run's report."""

import base64
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.transforms.resize import resize_image
from mmseg_moe.datasets.wrappers import inner_datasets
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.visualization.explanation import draw_explanation
from mmseg_moe.visualization.label_maps import blend, palette_of, to_viewable_rgb

from ..score import image_root
from ..scored_image import ScoredImage, full_path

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
    return {
        "name": name,
        "pictures": list(captions),
        "present": [k for k in np.unique(maps).tolist() if k < len(palette)],
    }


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
            return to_viewable_rgb(
                read_aligned(item.path, info.get("label"), info.get("exif", "apply"))
            )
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
        return embedded(
            draw_explanation(self.image(item), item.maps()[1], explanation, classes, self.palette)
        )
