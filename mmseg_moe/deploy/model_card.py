"""The README of a published model."""

import math
import re
import shlex
from pathlib import Path

from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.evaluation.score import Score
from mmseg_moe.inference.predictor import BasePredictor
from mmseg_moe.utils.config import find_typed_dicts

PARTS = "decode_head", "backbone"


def _text(value: object) -> str:
    """Users' words, which Markdown must not act on."""
    return re.sub(r"([\\`*\[\]<>|#&~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))


def _input(predictor: BasePredictor) -> str:
    spec = getattr(predictor, "input", None)
    if spec is None:
        return "8-bit RGB or grey images."
    lines = [f"{spec.describe()} images of any size."]
    for sizing in spec.sizings:
        if sizing.area or sizing.within or sizing.fixed:
            height, width = sizing.size_for(3000, 4000)
            lines.append(f"The model resizes them itself: a 4:3 image to {width}×{height}.")
        elif sizing.factor:
            lines.append(
                f"It scales them by {sizing.factor[0]:g}, so things must be as many pixels wide "
                "as in training."
            )
    return " ".join(lines)


def _describe_score(score: Score) -> str:
    sentences = score.sentences()
    if score.headline:
        known = {name: value for name, value in score.figures.items() if math.isfinite(value)}
        figures = ", ".join(f"{name} {value:.2f}" for name, value in known.items())
        lead = f"On {score.scored_on} ({score.count} images): {figures}."
        if score.interval:
            low, high = score.interval
            lead += f" The 95 % interval is {low} to {high}, over {score.groups} groups of images."
        sentences.insert(0, lead)
    return _text(" ".join(sentences).replace("`", ""))


def model_card(predictor: BasePredictor, meta: dict, path: Path, config: str | None) -> str:
    name = path.resolve().parent.name if path.name == PUBLISHED_NAME else path.name
    model = predictor.config["model"]
    kinds = {part["type"] for part in find_typed_dicts(model)}
    levels = (model[key].get("backbones", [model[key]]) for key in PARTS if key in model)
    design = " on ".join(" and ".join(part["type"] for part in parts) for parts in levels)
    trained = len(predictor.provenance.trained_on)
    data = f"It was trained on {trained} images." if trained else ""
    scores = _describe_score(Score.from_meta(meta))
    terms = [
        _text(
            meta.get(
                "terms", "Its publisher has stated no terms. Those of its training data apply."
            )
        )
    ]
    for parent in meta.get("inherited_terms", ()):
        terms.append(
            f"It is made from a model whose terms apply too: {_text(' '.join(parent.values()))}"
        )
    if "DINOv2" in kinds:
        terms.append("DINOv2's weights are Meta's, under Apache-2.0.")
    terms += [
        f"The file leaves out `{p['address']}`, which loading fetches and checks."
        for p in meta["public_parts"]
    ]
    through_host = (
        f"\nMMSeg's `init_model` and `MMSegInferencer` take the file with {_text(config)}.\n"
        if config
        else ""
    )
    classes = "\n".join(
        f"| {index} | {_text(label)} |" for index, label in enumerate(predictor.classes)
    )
    fence = "`" * max(3, 1 + name.count("`"))
    return f"""# {_text(Path(name).stem)}

{design}, trained with mmseg-moe.

{fence}sh
mmseg-moe predict {shlex.quote(name)} photo.jpg --out out
{fence}

{fence}python
from mmseg_moe import load_model

labels = load_model({name!r})("photo.jpg")
{fence}
{through_host}
## Input

{_input(predictor)}

## Data and scores

{" ".join(filter(None, [data, _text(meta.get("credit", "")), scores]))}

## Terms

{" ".join(terms)}

## Classes

| Index | Name |
|---|---|
{classes}
"""
