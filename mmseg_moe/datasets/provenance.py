"""The record of which images have shaped a model's weights. Every checkpoint carries it.

It holds digests alone, from which neither a photo nor a file's name can be had.
``evaluation/selection.py`` turns it into what may be scored.
"""

import base64
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .analysis.likeness import SYMMETRIES, apply_symmetry
from .analysis.sample_stats import SampleStats

SHORT_DIGEST = 8  # the digits that formats 2 and 3, and model-labelled files, keep of a digest
SKETCH_BITS = 128
MAX_DIFFERING_BITS = 10  # that is a correlation of about 0.97
MAX_DIFFERING_WITH_LABELS = 22  # a sketch is noisy, and equal labels confirm a weaker likeness
MAX_ALIKE = 8  # a fixed camera's frames all look alike
MAX_IN_A_FILE = 2000  # images; a longer list would outweigh the mask that carries it
_FILE_MARK = "mmseg-moe-seen:"
_PARENT_KEYS = ("fine_tune_from", "stage_two_from", "load_from", "grow_from", "extend_from")


@cache
def _directions(length: int) -> np.ndarray:
    """Fixed random ±1. They come from a hash, which no release of numpy can change."""
    noise = hashlib.shake_128(b"mmseg-moe").digest(length * SKETCH_BITS // 8)
    return 2.0 * np.unpackbits(np.frombuffer(noise, np.uint8)).reshape(length, -1) - 1


def _sketches(thumbnail: np.ndarray) -> np.ndarray:
    """8×128 bits, for each flip and turn. The more alike two pictures are, the fewer differ."""
    square = (thumbnail - thumbnail.mean()).reshape(round(len(thumbnail) ** 0.5), -1)
    views = np.stack([apply_symmetry(square, symmetry).ravel() for symmetry in SYMMETRIES])
    return views @ _directions(len(thumbnail)) > 0


def _to_text(bits: np.ndarray) -> str:
    return np.packbits(bits).tobytes().hex()


def _to_bits(text: str) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8)).astype(bool)


class SeenImage(NamedTuple):
    """An image that has shaped the weights. Older formats know only the first three fields.

    Attributes:
        digest: Of its exact pixels.
        blind_fold: The fold expert that has learnt nothing from it, if there is one.
        inherited: Whether it came through another model, and not from this one's own run.
        look: A sketch of it, which survives saving it again and resizing it.
        area: Its number of pixels.
        layout: An exact digest of its labels. It is empty if they are blank.
        borders: A sketch of its labels, which survives resizing.
    """

    digest: str
    blind_fold: int | None = None
    inherited: bool = False
    look: str = ""
    area: int = 0
    layout: str = ""
    borders: str = ""

    @classmethod
    def of(cls, stats: SampleStats, blind_fold: int | None) -> "SeenImage":
        look = _to_text(_sketches(stats.thumbnail)[0])
        borders = "" if stats.border_map is None else _to_text(_sketches(stats.border_map)[0])
        area = stats.size[0] * stats.size[1]
        return cls(stats.digest, blind_fold, False, look, area, stats.layout, borders)

    def has_labels_of(self, stats: SampleStats) -> bool:
        """A fixed camera's frames look alike too, so a look counts only with the same labels."""
        if not (self.layout and stats.layout) or stats.border_map is None:
            return False
        if self.area == stats.size[0] * stats.size[1] and self.layout != stats.layout:
            return False
        differing = (_sketches(stats.border_map) != _to_bits(self.borders)).sum(1)
        return differing.min() <= MAX_DIFFERING_BITS


class Matches(NamedTuple):
    """The seen images that are the same photo as a given one, and those that only look alike."""

    same: list[SeenImage]
    alike: list[SeenImage]


def short_digests(samples: Iterable[SampleStats]) -> frozenset[str]:
    return frozenset(stats.digest[:SHORT_DIGEST] for stats in samples)


def blind_fold(seen: Iterable[SeenImage]) -> int | None:
    """Return the fold expert that has learnt from none of these, if there is one."""
    folds = {image.blind_fold for image in seen}
    return folds.pop() if len(folds) == 1 else None


@dataclass(frozen=True)
class Provenance:
    """What has shaped a model's weights.

    Attributes:
        images: Those that it trained on, and those of every model that it started or learnt from.
        held_out: The short digests of its run's validation and test images.
        chosen_by: The short digests of the images whose score chose its checkpoint, or a parent's.
        is_complete: False if it, or a model behind it, has kept no record.
    """

    images: frozenset[SeenImage] = frozenset()
    held_out: frozenset[str] = frozenset()
    chosen_by: frozenset[str] = frozenset()
    is_complete: bool = True

    @classmethod
    def of_training(cls, samples: Iterable[SampleStats], folds: Mapping[str, int]) -> "Provenance":
        """``folds`` has, by path, the fold expert that is blind to an image."""
        return cls(frozenset(SeenImage.of(s, folds.get(s.sample.image)) for s in samples))

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(
            self.images | other.images,
            self.held_out | other.held_out,
            self.chosen_by | other.chosen_by,
            self.is_complete and other.is_complete,
        )

    def as_parent(self) -> "Provenance":
        """Return what a model inherits by starting from this one, or by learning from it."""
        return replace(self, images=frozenset(i._replace(inherited=True) for i in self.images))

    def without_blind_folds(self) -> "Provenance":
        """Return the record for a model in which the fold experts do not stay apart."""
        return replace(self, images=frozenset(i._replace(blind_fold=None) for i in self.images))

    @cached_property
    def trained_on(self) -> set[str]:
        """The short digests of the images of this model's own run."""
        return {image.digest[:SHORT_DIGEST] for image in self.images if not image.inherited}

    @cached_property
    def _by_digest(self) -> dict[str, list[SeenImage]]:
        table = defaultdict(list)
        for image in self.images:
            table[image.digest[:SHORT_DIGEST]].append(image)
        return dict(table)

    def with_pixels_of(self, stats: SampleStats) -> list[SeenImage]:
        """Return the seen images that have exactly this one's pixels."""
        candidates = self._by_digest.get(stats.digest[:SHORT_DIGEST], ())
        return [image for image in candidates if stats.digest.startswith(image.digest)]

    def match(self, samples: Iterable[SampleStats]) -> Iterator[Matches]:
        """Look each image up, by its exact pixels, or else by its look and its labels together."""
        sketched = sorted((image for image in self.images if image.look), key=repr)
        looks = np.array([_to_bits(image.look) for image in sketched], np.float32)
        signs = 2 * looks.reshape(-1, SKETCH_BITS).T - 1
        layouts = np.array([image.layout for image in sketched], str)
        for stats in samples:
            agreement = ((2 * _sketches(stats.thumbnail).astype(np.float32) - 1) @ signs).max(0)
            differing = (SKETCH_BITS - agreement) / 2
            near = np.flatnonzero(differing <= MAX_DIFFERING_WITH_LABELS)
            near = near[np.lexsort((differing[near], layouts[near] != stats.layout))][:MAX_ALIKE]
            same = [sketched[n] for n in near if sketched[n].has_labels_of(stats)]
            alike = [sketched[n] for n in near if differing[n] <= MAX_DIFFERING_BITS]
            yield Matches(self.with_pixels_of(stats) + same, alike)

    def to_meta(self) -> dict:
        """Return the entry for a checkpoint's ``meta``."""
        record = {
            "images": sorted(map(list, self.images), key=repr),
            "held_out": sorted(self.held_out),
            "chosen_by": sorted(self.chosen_by),
            "is_complete": self.is_complete,
        }
        return {"provenance": record}

    @classmethod
    def from_meta(cls, meta: Mapping) -> "Provenance":
        """Read a checkpoint's ``meta``, of any format."""
        if "provenance" in meta:
            record = meta["provenance"]
            images = frozenset(SeenImage(*row) for row in record["images"])
            digests = frozenset(record["held_out"]), frozenset(record["chosen_by"])
            return cls(images, *digests, record["is_complete"])
        trained, inherited, held_out = (
            {mark[:SHORT_DIGEST] for mark in meta.get(f"{key}_fingerprint", ())}
            for key in ("data", "inherited", "held_out")
        )
        config = json.loads(meta.get("mmseg_moe_config", "{}"))
        if "train_cfg" in config and not any(map(config.get, (*_PARENT_KEYS, "taught_by"))):
            inherited -= trained  # format 3 took a resumed run for its own parent
        folds = meta.get("folds", {})
        seen = {SeenImage(digest, folds.get(digest)) for digest in trained}
        seen |= {SeenImage(digest, inherited=True) for digest in inherited}
        return cls(frozenset(seen), frozenset(held_out), is_complete=bool(trained))

    def file_mark(self) -> str:
        """Return the text by which a file that this model labels passes its record on."""
        if not self.is_complete or len(self._by_digest) > MAX_IN_A_FILE:
            return ""
        digests = bytes.fromhex("".join(sorted(self._by_digest)))
        return f"{_FILE_MARK}{base64.urlsafe_b64encode(digests).decode()} "

    @classmethod
    def of_labeller(cls, path: str) -> "Provenance":
        """Return the record of the model that wrote a label file."""
        mark = re.search(rf"{_FILE_MARK}((?:[\w=-]{{4}})*) ".encode(), Path(path).read_bytes())
        if mark is None:
            return cls(is_complete=False)
        return _from_file_mark(mark[1])


@cache
def _from_file_mark(text: bytes) -> Provenance:
    digests = re.findall(f".{{{SHORT_DIGEST}}}", base64.urlsafe_b64decode(text).hex())
    return Provenance(frozenset(SeenImage(digest, inherited=True) for digest in digests))


def labellers(samples: Sequence[SampleStats]) -> dict[str, Provenance]:
    """Return, by each model-labelled image's path, the record of the model that labelled it."""
    labels = {s.sample.image: s.sample.label for s in samples if s.model_labelled}
    files = {image: label.path for image, label in labels.items() if label}
    records = {path: Provenance.of_labeller(path) for path in set(files.values())}
    return {image: records[path] for image, path in files.items()}
