"""Plain images and masks, paired by their names and folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmseg_moe.utils import InputError

from ..io.masks import MaskFile, read_raw_mask
from ..problems import DataProblem
from ..samples import FoundSamples, Sample
from .class_lists import read_class_list
from .export_folder import ExportFolder, basename, parents, stem
from .split_names import IMAGE_WORDS, MASK_WORDS, SPLITS, words

JPEG_SUFFIXES = (".jpg", ".jpeg")
MAX_PATTERNS = 24  # of each side, the commonest first
PROBED_FILES = 4
ANY_SPLIT = "/"  # no folder has this name
# Other renderings of the same labels.
_RENDERINGS = re.compile("colou?r|instance|object|vis|viz|overlay|preview|panoptic|watershed")
# Under images/ or masks/, these name a subset.
_VAGUE_WORDS = ("target", "targets", "input", "inputs", "raw", "frames", "rgb", "semantic")
_PREFERRED_SUFFIXES = ("labelTrainIds", "labelIds")


class _Place(NamedTuple):
    """What a file's folders say of it.

    Attributes:
        role: The words of the folder that holds images or masks, such as "masks".
        subfolders: Its other folders, less the split's.
    """

    is_mask: bool
    role: str
    split: str | None
    subfolders: tuple[str, ...]


class _Pattern(NamedTuple):
    """What the images, or the masks, have in common: a role folder, and a prefix or a suffix."""

    role: str
    prefix: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.role}/{self.prefix}*{self.suffix}".lstrip("/")


class _Key(NamedTuple):
    """What an image and its mask share."""

    split: str | None
    subfolders: tuple[str, ...]
    core: str


class _Pairing(NamedTuple):
    """The images and the masks that have each key, under one pair of patterns."""

    image_pattern: _Pattern
    mask_pattern: _Pattern
    pairs: dict[_Key, tuple[list[str], list[str]]]

    @property
    def is_rendering(self) -> bool:
        return bool(_RENDERINGS.search(str(self.mask_pattern).lower()))

    @property
    def word_ranks(self) -> tuple:
        return _rank(self.image_pattern, IMAGE_WORDS), _rank(self.mask_pattern, MASK_WORDS)


def _rank(pattern: _Pattern, known: Sequence[str]) -> tuple[int, int, int]:
    role = pattern.role.split()
    word_rank = min((known.index(word) for word in role if word in known), default=len(known))
    preferred = [pattern.suffix.endswith(suffix) for suffix in _PREFERRED_SUFFIXES]
    return word_rank, len(role), [*preferred, True].index(True)


def _place(folder: ExportFolder, name: str) -> _Place:
    parts = parents(name)[folder.shared_depth :]
    split = folder.split_of(name)
    if folder.is_named_mask(name):
        named = folder.mask_folder.split("/")
        subfolders = tuple(
            part for part in parts if part not in named and part.lower() not in SPLITS
        )
        return _Place(True, "masks", split, subfolders)
    innermost_first = reversed(range(len(parts)))
    for index in sorted(innermost_first, key=lambda index: parts[index].lower() in _VAGUE_WORDS):
        role = [word for word in words(parts[index]) if word not in SPLITS]
        is_mask = any(word in MASK_WORDS for word in role)
        if is_mask or any(word in IMAGE_WORDS for word in role):
            others = parts[:index] + parts[index + 1 :]
            subfolders = tuple(part for part in others if part.lower() not in SPLITS)
            return _Place(is_mask, " ".join(role), split, subfolders)
    return _Place(False, "", split, tuple(part for part in parts if part.lower() not in SPLITS))


def _name_parts(name: str) -> Iterator[tuple[str, str, str]]:
    """Each way to cut a file's name into a prefix, a core and a suffix."""
    text = stem(basename(name))
    yield "", text, ""
    cuts = [match.start() for match in re.finditer(r"[_\-. ]+|(?<=\d)(?=[A-Za-z]+$)", text)]
    for cut in cuts[-3:]:
        if cut and re.search(r"[^\W\d_]", text[cut:]) and len(text) - cut < 32:
            yield "", text[:cut], text[cut:]
    prefix = re.match(r"[A-Za-z]+[_\-. ]?(?=.)", text)
    if prefix and prefix[0].strip("_-. ").lower() in (*IMAGE_WORDS, *MASK_WORDS):
        yield prefix[0], text[prefix.end() :], ""


def _is_named_as_mask(name: str) -> bool:
    affixes = (prefix + suffix for prefix, _, suffix in _name_parts(name))
    return any(word in MASK_WORDS for affix in affixes for word in words(affix))


def _masks_beside_photos(folder: ExportFolder) -> list[str]:
    photos = {stem(name) for name in folder.images if name.lower().endswith(JPEG_SUFFIXES)}
    masks = []
    for name in folder.images:
        if name.lower().endswith((".png", ".bmp", ".tif", ".tiff")):
            place = stem(name).removesuffix(stem(basename(name)))
            if any(place + core in photos for _, core, _ in _name_parts(name)):
                masks.append(name)
    return masks


def _count_values(folder: ExportFolder, names: Sequence[str]) -> float:
    try:
        return max(len(read_raw_mask(folder.path(name)).used) for name in names[:PROBED_FILES])
    except DataProblem:  # it has as many values as a photo
        return float("inf")


def _masks_by_content(folder: ExportFolder) -> list[str]:
    """Where namesakes have two lossless extensions, the kind with far fewer values is the masks."""
    by_stem = defaultdict(list)
    for name in folder.images:
        by_stem[stem(name)].append(name)
    by_extension = defaultdict(list)
    for names in by_stem.values():
        if len(names) == 2:
            for name in names:
                by_extension[name.rpartition(".")[2].lower()].append(name)
    if len(by_extension) != 2:
        return []
    counted = [(_count_values(folder, names), names) for names in by_extension.values()]
    (few, masks), (many, _) = sorted(counted)
    return masks if 2 * few < many else []


def _find_masks(folder: ExportFolder) -> list[str]:
    """By their folders, or else by their names, or else by lying beside a namesake."""
    masks = [name for name in folder.images if _place(folder, name).is_mask]
    if masks:
        return masks
    if folder.mask_suffix:
        return [name for name in folder.images if stem(name).endswith(folder.mask_suffix)]
    masks = list(filter(_is_named_as_mask, folder.images))
    masks = masks or _masks_beside_photos(folder) or _masks_by_content(folder)
    return masks if len(masks) < len(folder.images) else []


def _by_pattern(
    folder: ExportFolder, names: Sequence[str], ignored: set[str]
) -> dict[_Pattern, dict[_Key, list[str]]]:
    """The subfolders in ``ignored`` are no part of a key, and with ``ANY_SPLIT`` nor are splits."""
    patterns: dict[_Pattern, dict[_Key, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        _, role, split, subfolders = _place(folder, name)
        split = None if ANY_SPLIT in ignored else split
        role = role or next((part for part in subfolders if part in ignored), "")
        subfolders = tuple(part for part in subfolders if part not in ignored)
        for prefix, core, suffix in _name_parts(name):
            patterns[_Pattern(role, prefix, suffix)][_Key(split, subfolders, core)].append(name)
    return dict(sorted(patterns.items(), key=lambda item: -len(item[1]))[:MAX_PATTERNS])


def _pairings(
    folder: ExportFolder, images: list[str], masks: list[str], ignored: set[str]
) -> list[_Pairing]:
    pairings = []
    mask_patterns = _by_pattern(folder, masks, ignored)
    for image_pattern, by_image in _by_pattern(folder, images, ignored).items():
        for mask_pattern, by_mask in mask_patterns.items():
            pairs = {key: (by_image[key], by_mask[key]) for key in by_image if key in by_mask}
            if pairs and mask_pattern.suffix.endswith(folder.mask_suffix):
                pairings.append(_Pairing(image_pattern, mask_pattern, pairs))
    return pairings


def _refuse_rival(folder: ExportFolder, best: _Pairing, rival: _Pairing) -> None:
    """An equally good rule that gives the same images other masks, or the reverse."""
    if (rival.is_rendering, rival.word_ranks) != (best.is_rendering, best.word_ranks):
        return
    chosen = {images[0]: masks[0] for images, masks in best.pairs.values()}
    taken_masks = set(chosen.values())
    others = [(images[0], masks[0]) for images, masks in rival.pairs.values()]
    same_images = rival.image_pattern == best.image_pattern
    if same_images and any(image in chosen and mask not in taken_masks for image, mask in others):
        raise InputError(
            f"{folder.root}: images have masks both as {best.mask_pattern} and as "
            f"{rival.mask_pattern}. Pick a folder with --masks or an ending with --mask-suffix, "
            "or merge them into one mask with a value for each class."
        )
    same_masks = rival.mask_pattern == best.mask_pattern
    if same_masks and any(mask in taken_masks and image not in chosen for image, mask in others):
        raise InputError(
            f"{folder.root}: the masks fit both {best.image_pattern} and {rival.image_pattern}. "
            "Pick one folder with --images, or stack the two as bands of one TIFF."
        )


def _subfolders(folder: ExportFolder, names: Sequence[str]) -> set[str]:
    return {part for name in names for part in _place(folder, name).subfolders}


def _best_pairs(
    folder: ExportFolder, images: list[str], masks: list[str]
) -> dict[_Key, tuple[list[str], list[str]]]:
    """The pairs under the naming rule that gives the most."""
    ours, theirs = (_subfolders(folder, names) for names in (images, masks))
    # The masks' tree may mirror the images' below folders of its own, or be flat.
    trials = [set(), ours ^ theirs, ours | theirs]
    if folder.mask_folder:
        trials += [ignored | {ANY_SPLIT} for ignored in trials]
    pairings = next(filter(None, (_pairings(folder, images, masks, t) for t in trials)), [])
    if not pairings:
        return {}
    pairings.sort(key=lambda one: (one.is_rendering, -len(one.pairs), one.word_ranks))
    for rival in pairings[1:]:
        _refuse_rival(folder, pairings[0], rival)
    return pairings[0].pairs


def _affix(name: str, core: str) -> str:
    return stem(basename(name)).replace(core, "", 1)


def _is_role_word(affix: str) -> bool:
    return not re.search(r"\d", affix) and set(words(affix)) <= {*IMAGE_WORDS, *MASK_WORDS}


def pair_up(folder: ExportFolder, images: list[str], masks: list[str]) -> FoundSamples:
    found = FoundSamples()
    if folder.image_folder:
        images = [name for name in images if f"/{folder.image_folder.strip('/')}/" in f"/{name}"]
    paired: set[tuple[str | None, str]] = set()
    pairs = _best_pairs(folder, images, masks)
    usual = {_affix(names[0], key.core) for key, sides in pairs.items() for names in sides}
    one_sided = {
        part
        for own_images, own_masks in pairs.values()
        for part in _subfolders(folder, own_images) ^ _subfolders(folder, own_masks)
    }

    def are_in_like_folders(sides: tuple[list[str], list[str]]) -> bool:
        """``patient1/7.jpg`` is not labelled by ``patient2/7.png``."""
        ours, theirs = (_subfolders(folder, names) - one_sided for names in sides)
        return ours <= theirs or theirs <= ours

    while pairs:
        taken: set[str] = set()
        for key, (own_images, own_masks) in pairs.items():
            paired.add((key.split, key.core))
            taken.update(own_images, own_masks)
            twins = max(own_images, own_masks, key=len)
            if len(twins) > 1:
                cause = f"{twins[1]} has the same name, so the pairing is ambiguous"
                remedy = "Rename or remove one"
                found.problems.append(DataProblem(folder.path(twins[0]), cause, remedy))
            else:
                image = own_images[0]
                label = MaskFile(folder.path(own_masks[0]))
                split = folder.split_of(image)
                found.samples.append(Sample(stem(image), folder.path(image), label, split))
        images = [name for name in images if name not in taken]
        masks = [name for name in masks if name not in taken]
        # What is left may lie in other folders, or differ by another word such as "mask".
        pairs = {
            key: sides
            for key, sides in _best_pairs(folder, images, masks).items()
            if (key.split, key.core) not in paired
            and are_in_like_folders(sides)
            and all(map(_is_role_word, {_affix(names[0], key.core) for names in sides} - usual))
        }

    remedy = "Add the images"
    if images:
        remedy = f"Name them alike: {basename(images[0])} is one of the images that have no mask"
    for name in masks:
        split = folder.split_of(name)
        if any((split, core) in paired for _, core, _ in _name_parts(name)):
            found.left_out[folder.path(name)] = "are other renderings of the labels"
        else:
            found.orphans.append(DataProblem(folder.path(name), "no image has its name", remedy))
    found.samples.sort(key=lambda sample: sample.name)
    found.class_list = read_class_list(folder)
    return found


def read(folder: ExportFolder) -> FoundSamples | None:
    if folder.mask_folder:
        others = [name for name in folder.images if not folder.is_named_mask(name)]
        images = [name for name in others if not _place(folder, name).is_mask] or others
        return pair_up(folder, images, list(filter(folder.is_named_mask, folder.images)))
    masks = _find_masks(folder)
    if not masks:
        return None
    places = (name.split("/", folder.shared_depth)[-1].lower() for name in masks)
    if any("panoptic" in place for place in places):  # their values are segments, not classes
        return None
    chosen = set(masks)
    return pair_up(folder, [name for name in folder.images if name not in chosen], masks)
