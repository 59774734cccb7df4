"""Turning a run into files for others: the weights, a model card, and a config for MMSeg's API."""

import re
import shlex
from pathlib import Path
from typing import Any

import jinja2

from mmseg_moe.checkpoint import config_to_json, read_checkpoint, write_safetensors
from mmseg_moe.checkpoint.formats import broken_keys, state_digest
from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.checkpoint.stored_config import config_from_json, own_modules
from mmseg_moe.evaluation.score import Score
from mmseg_moe.inference.predictor import BasePredictor
from mmseg_moe.models.backbones.dinov2 import ARCHS, PINNED, UNUSED_KEYS, PublishedViT
from mmseg_moe.models.segmentors.router import has_dinov2
from mmseg_moe.utils import InputError, Output
from mmseg_moe.utils.config import find_typed_dicts, source_of
from mmseg_moe.utils.escaping import as_markdown

PARTS = "decode_head", "backbone"


def model_card(predictor: BasePredictor, meta: dict, path: Path, config: str | None) -> str:
    name = path.resolve().parent.name if path.name == PUBLISHED_NAME else path.name
    model = predictor.config["model"]
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(text=as_markdown, shell=shlex.quote, python=repr)
    template = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text("utf-8"))
    return template.render(
        name=name,
        title=Path(name).stem,
        design=[model[key].get("backbones", [model[key]]) for key in PARTS if key in model],
        has_dinov2=has_dinov2(model),
        model=predictor,
        score=Score.from_meta(meta),
        meta=meta,
        config=config,
        modules=own_modules(predictor.config),
        config_path=str(Path(name, config or "")) if path.name == PUBLISHED_NAME else config,
    )


# What a checkpoint says of its training that names no path, beside its record and its score.
KEPT_META = ("iter", "mask_values", "terms", "credit", "inherited_terms", "familiarity")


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
    addresses_of = {name: published.get(digest) for name, digest in digests.items()}
    parts = [
        dict(prefix=f"{name}.", address=address, sha256=digests[name], unused=UNUSED_KEYS)
        for name, address in addresses_of.items()
        if address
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
        "custom_imports": {"imports": ["mmseg_moe", *own_modules(parts)]},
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
    meta["score_details"]["min_areas"] = getattr(predictor, "min_areas", None)
    stated = {key: text for key, text in (("terms", terms), ("credit", credit)) if text}
    if any(meta.get(key, text) != text for key, text in stated.items()):  # they still bind
        earlier = {key: meta[key] for key in ("terms", "credit") if key in meta}
        meta["inherited_terms"] = [*meta.get("inherited_terms", ()), earlier]
    meta.update(stated)
    meta.update(mmseg_moe_config=config_to_json(predictor.config), public_parts=public)
    meta["dataset_meta"] = {"classes": predictor.classes, "palette": predictor.palette}
    write_safetensors(path, state, meta)
    card_name = f"{path.stem}.md" if single else "README.md"
    config_name = f"{path.stem}.py" if single else "config.py"
    config = None
    if "decode_head" in predictor.config["model"]:
        config = Output.beside(path.with_name(config_name), "published")
        config.write(f"# {config.stamp}\n{source_of(mmseg_config(predictor.config))}")
    card = Output.beside(path.with_name(card_name), "published")
    text = model_card(predictor, meta, path, config.path.name if config else None)
    card.write(f"{text}\n<!-- {card.stamp} -->\n")
    return path
