"""Turning a run into files for others: the weights, a model card, and a config for MMSeg's API."""

import math
import re
import shlex
from pathlib import Path
from typing import Any

from mmseg_moe.checkpoint import config_to_json, read_checkpoint, write_safetensors
from mmseg_moe.checkpoint.formats import broken_keys, state_digest
from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.checkpoint.stored_config import config_from_json
from mmseg_moe.evaluation.score import Score
from mmseg_moe.inference.predictor import BasePredictor
from mmseg_moe.models.backbones.dinov2 import ARCHS, PINNED, UNUSED_KEYS, PublishedViT
from mmseg_moe.utils.config import find_typed_dicts, source_of
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output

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


# What a checkpoint says of its training that names no path, beside its record and its score.
KEPT_META = ("iter", "mask_values", "terms", "credit", "inherited_terms")


def _public_parts(predictor: BasePredictor) -> list[dict]:
    """The backbones that are still exactly as published."""
    stored = config_from_json(predictor.meta.get("mmseg_moe_config", "{}"))
    addresses = [part.get("checkpoint") for part in find_typed_dicts(stored)]
    addresses += [part["address"] for part in predictor.meta.get("public_parts", ())]
    networks = {n: m for n, m in predictor.model.named_modules() if isinstance(m, PublishedViT)}
    widths = {network.layernorm.weight.numel() for network in networks.values()}
    addresses += [f"hf://{PINNED[arch]}" for arch in ARCHS if ARCHS[arch]["width"] in widths]
    published = {}
    for address in map(str, dict.fromkeys(addresses)):
        if networks and re.fullmatch(r"hf://[^@]+@[0-9a-f]{40}", address):
            state = read_checkpoint(address).state
            used = {key: tensor for key, tensor in state.items() if key not in UNUSED_KEYS}
            published[state_digest(used)] = address
    digests = {name: state_digest(network.state_dict()) for name, network in networks.items()}
    parts = [
        {
            "prefix": f"{name}.",
            "address": published[digest],
            "sha256": digest,
            "unused": UNUSED_KEYS,
        }
        for name, digest in digests.items()
        if digest in published
    ]
    if not parts:
        raise InputError(
            "--without-backbone needs a frozen backbone from the Hub, and this has none"
        )
    return parts


def mmseg_config(parts: dict) -> dict:
    """For ``init_model`` and ``MMSegInferencer``."""
    steps = [step for step in parts["test_pipeline"] if not step["type"].startswith("Load")]
    bands = any(step["type"] == "ScaleBands" for step in steps)
    pipeline = [{"type": "LoadSceneBands" if bands else "LoadSceneImage"}, *steps]
    first = next((s for s in parts["test_pipeline"] if s["type"] == "LoadImageFromFile"), None)
    return {
        "custom_imports": {"imports": ["mmseg_moe"]},
        "default_scope": "mmseg",
        "model": {key: value for key, value in parts["model"].items() if key != "keep_logits"},
        "test_pipeline": pipeline,
        "test_dataloader": {
            "dataset": {"pipeline": [first or {"type": "LoadImageFromFile"}, *pipeline]}
        },
        "visualizer": {"type": "SegLocalVisualizer", "name": "visualizer"},
    }


def publish(
    predictor: BasePredictor,
    out: str | Path,
    *,
    half: bool = False,
    without_backbone: bool = False,
    terms: str | None = None,
    credit: str | None = None,
) -> Path:
    """Write weights, classes, palette and the config for prediction, which names no local path.

    Args:
        out: A ``.safetensors`` file, or a folder for ``model.safetensors``.
        half: Store filters in fp16. They still load and compute in fp32.
    """
    single = Path(out).suffix == ".safetensors"
    path = Output(Path(out) if single else Path(out, PUBLISHED_NAME)).require_free().path
    if not hasattr(predictor.model, "state_dict"):
        raise InputError("An ONNX file cannot be published. Name the model that it came from.")
    public = _public_parts(predictor) if without_backbone else []
    state = {
        key: tensor.cpu().half() if half and tensor.ndim > 1 else tensor.cpu()
        for key, tensor in predictor.model.state_dict().items()
        if not key.startswith(tuple(part["prefix"] for part in public))
    }
    if broken_keys(state):
        advice = " in fp16; drop --half" if half else ""
        raise InputError(f"Some weights are not finite{advice}")
    meta: dict[str, Any] = {key: predictor.meta[key] for key in KEPT_META if key in predictor.meta}
    meta.update(predictor.provenance.to_meta(), **Score.from_meta(predictor.meta).to_meta())
    stated = {key: text for key, text in (("terms", terms), ("credit", credit)) if text}
    if any(meta.get(key, text) != text for key, text in stated.items()):  # they still bind
        earlier = {key: meta[key] for key in ("terms", "credit") if key in meta}
        meta["inherited_terms"] = [*meta.get("inherited_terms", ()), earlier]
    meta.update(stated)
    meta.update(
        mmseg_moe_config=config_to_json(predictor.config),
        dataset_meta={"classes": predictor.classes, "palette": predictor.palette},
        public_parts=public,
    )
    write_safetensors(path, state, meta)
    config = None
    if "decode_head" in predictor.config["model"]:
        config = Output.beside(
            path.with_suffix(".py") if single else path.with_name("config.py"), "published"
        )
        config.write(f"# {config.stamp}\n{source_of(mmseg_config(predictor.config))}")
    card = Output.beside(
        path.with_suffix(".md") if single else path.with_name("README.md"), "published"
    )
    text = model_card(predictor, meta, path, config.path.name if config else None)
    card.write(f"{text}\n<!-- {card.stamp} -->\n")
    return path
