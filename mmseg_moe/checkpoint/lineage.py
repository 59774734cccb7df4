"""What a model inherits from those that it is made from: their terms, and what they trained on."""

from collections.abc import Sequence

from mmseg_moe.utils.paths import ZOO
from mmseg_moe_entry.zoo import zoo_models

from .formats import Checkpoint


def own_terms(checkpoint: Checkpoint) -> dict[str, str]:
    """Its ``terms`` and ``credit``, as far as it has them."""
    own = {key: checkpoint.meta[key] for key in ("terms", "credit") if checkpoint.meta.get(key)}
    if own or checkpoint.path.parent.resolve() != ZOO.resolve():
        return own
    for entry in zoo_models():  # format 1 stored none
        if entry["Name"] == checkpoint.path.stem:
            return {"terms": f"{entry['License']}.", "credit": entry["Credit"]}
    return {}


def terms_of(checkpoint: Checkpoint) -> list[dict[str, str]]:
    """Those of each model behind this one, itself included."""
    return list(filter(None, [*checkpoint.meta.get("inherited_terms", ()), own_terms(checkpoint)]))


def inherited_meta(parents: Sequence[Checkpoint]) -> dict:
    terms = {str(entry): entry for parent in parents for entry in terms_of(parent)}
    return {
        "inherited_fingerprint": sorted({mark for parent in parents for mark in parent.trained_on}),
        "inherited_terms": list(terms.values()),
    }
