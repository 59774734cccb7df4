"""Plain images and masks, paired by their names and folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmseg_moe.utils.errors import InputError

from ..io.masks import MaskFile
from ..paired_folders import listed_names
from ..problems import DataProblem, note_about
from ..samples import FoundSamples, Sample
from .class_lists import read_class_list
from .export_folder import SPLITS, ExportFolder, base, parents, split_named, stem, words
from .shapes import many_unmatched

# Where several folders fit equally, the one with the earlier word is taken.
IMAGE_WORDS = (
    "images",
    "img",
    "imgs",
    "image",
    "photos",
    "rgb",
    "frames",
    "raw",
    "input",
    "inputs",
)
MASK_WORDS = (
    "masks", "ann", "annotations", "labels", "segmentation", "mask", "label", "annotation", "annot",
    "anno", "gt", "gts", "seg", "segs", "segmentations", "truth", "groundtruth", "semantic",
    "target", "targets", "trimaps",
)  # fmt: skip
# Other renderings of the same labels.
_RENDERINGS = re.compile("colou?r|instance|object|vis|viz|overlay|preview|panoptic|watershed")
# Under images/ or masks/, these name a subset.
_VAGUE = ("target", "targets", "input", "inputs", "raw", "frames", "rgb", "semantic")
_PREFERRED = ("labelTrainIds", "labelIds")
_LISTS = ("splits", "imagesets/segmentation")


class _Kind(NamedTuple):
    """What the files of one side have in common: a role folder, and a suffix or prefix."""

    folder: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.folder}/{self.before}*{self.after}".lstrip("/")


def _folder_words(part: str) -> list[str]:
    return words(re.sub(r"(?<=[a-z])annot$", "_annot", part))  # SegNet's trainannot


def _role(folder: ExportFolder, name: str) -> tuple[bool | None, str, tuple]:
    """Whether its folders say that it is a mask, the folder that says so, and the others."""
    parts = parents(name)[folder.shared_depth :]
    split = split_named(*("_".join(_folder_words(part)) for part in parts))
    for at in sorted(reversed(range(len(parts))), key=lambda at: parts[at].lower() in _VAGUE):
        own = [word for word in _folder_words(parts[at]) if word not in SPLITS]
        is_mask = any(word in MASK_WORDS for word in own)
        if is_mask or any(word in IMAGE_WORDS for word in own):
            rest = [p for p in parts[:at] + parts[at + 1 :] if p.lower() not in SPLITS]
            return is_mask, " ".join(own), (split, *rest)
    rest = [part for part in parts if part.lower() not in SPLITS]
    return None, "", (split, *rest)


def _readings(name: str) -> Iterator[tuple[str, str, str]]:
    """Each way to take a prefix or a suffix off a file's name."""
    text = stem(base(name))
    yield "", text, ""
    for cut in [match.start() for match in re.finditer(r"[_\-. ]+|(?<=\d)(?=[A-Za-z]+$)", text)][
        -3:
    ]:
        if cut and re.search(r"[^\W\d_]", text[cut:]) and len(text) - cut < 32:
            yield "", text[:cut], text[cut:]
    if (match := re.match(r"[A-Za-z]+[_\-. ]?(?=.)", text)) and match[0].strip("_-. ").lower() in (
        *IMAGE_WORDS,
        *MASK_WORDS,
    ):
        yield match[0], text[match.end() :], ""


def _masks_among(folder: ExportFolder) -> list[str]:
    """By their folders, or else by their names, or else by sitting beside a namesake."""
    if masks := [name for name in folder.images if _role(folder, name)[0]]:
        return masks
    photos = {stem(name) for name in folder.images if name.lower().endswith((".jpg", ".jpeg"))}

    def tagged(name: str) -> bool:
        tags = (words(before + after) for before, _, after in _readings(name))
        return any(word in MASK_WORDS for tag in tags for word in tag)

    def beside_photo(name: str) -> bool:
        place = stem(name).removesuffix(stem(base(name)))
        lossless = name.lower().endswith((".png", ".bmp", ".tif", ".tiff"))
        return lossless and any(place + core in photos for _, core, _ in _readings(name))

    if folder.mask_suffix:
        return [name for name in folder.images if stem(name).endswith(folder.mask_suffix)]
    masks = list(filter(tagged, folder.images)) or list(filter(beside_photo, folder.images))
    return masks if len(masks) < len(folder.images) else []


def _by_kind(
    folder: ExportFolder, names: Sequence[str], loose: bool
) -> dict[_Kind, dict[tuple, list[str]]]:
    """``loose`` goes by the split and the name alone, for folders whose names say nothing."""
    kinds: dict[_Kind, dict] = defaultdict(lambda: defaultdict(list))
    for name in names:
        _, role, place = _role(folder, name)
        if loose:
            role, place = role or "".join(place[1:2]), place[:1]
        for before, core, after in _readings(name):
            kinds[_Kind(role, before, after)][(*place, core)].append(name)
    return dict(sorted(kinds.items(), key=lambda item: -len(item[1]))[:24])


def _rank(kind: _Kind, known: Sequence[str]) -> tuple:
    folder = min((known.index(word) for word in kind.folder.split() if word in known), default=99)
    preferred = next((at for at, end in enumerate(_PREFERRED) if kind.after.endswith(end)), 9)
    return folder, len(kind.folder.split()), preferred


def _match(
    folder: ExportFolder, images: list[str], masks: list[str]
) -> dict[tuple, tuple[list, list]]:
    """The pairs under the naming rule that gives the most."""
    options = []
    for loose in (False, True):
        image_kinds, mask_kinds = (_by_kind(folder, names, loose) for names in (images, masks))
        for image_kind, by_image in image_kinds.items():
            for mask_kind, by_mask in mask_kinds.items():
                if folder.mask_suffix and not mask_kind.after.endswith(folder.mask_suffix):
                    continue
                if pairs := {
                    key: (by_image[key], by_mask[key]) for key in by_image if key in by_mask
                }:
                    rendering = bool(_RENDERINGS.search(str(mask_kind).lower()))
                    ranks = _rank(image_kind, IMAGE_WORDS), _rank(mask_kind, MASK_WORDS)
                    options.append(((rendering, -len(pairs), *ranks), image_kind, mask_kind, pairs))
        if options:
            break
    if not options:
        return {}
    (rank, image_kind, mask_kind, pairs), *others = sorted(options, key=lambda option: option[0])
    chosen = {files[0][0]: files[1][0] for files in pairs.values()}
    owners = set(chosen.values())
    for other_rank, other_images, other_masks, other_pairs in others:
        rivals = [(image[0], mask[0]) for image, mask in other_pairs.values()]
        if (other_rank[0], *other_rank[2:]) != (rank[0], *rank[2:]):
            continue
        if any(image in chosen and mask not in owners for image, mask in rivals):
            raise InputError(
                f"{folder.root}: images have masks both as {mask_kind} and as {other_masks}. Pick "
                "one with --mask-suffix, or merge them into one mask with a value for each class."
            )
        if any(mask in owners and image not in chosen for image, mask in rivals):
            raise InputError(
                f"{folder.root}: the masks fit both {image_kind} and {other_images}. Pick one "
                "folder with --images, or stack the two as bands of one TIFF."
            )
    return pairs


def _apply_lists(folder: ExportFolder, found: FoundSamples) -> None:
    lists: dict[str, str] = {}
    for name in folder.ending(".txt"):
        place = "/".join(parents(name)).lower()
        if (name.count("/") <= folder.shared_depth or place.endswith(_LISTS)) and (
            split := SPLITS.get(stem(base(name)).lower())
        ):
            lists.setdefault(split, folder.path(name))
    if not lists or len({sample.split for sample in found.samples}) > 1:
        return
    known: dict[str, int | None] = {stem(base(image)): None for image in found.unlabelled}
    for index, sample in enumerate(found.samples):
        parts = sample.name.split("/")
        known.update({"/".join(parts[at:]): index for at in range(len(parts))})
    listed: dict[int, str] = {}
    for split, path in sorted(lists.items(), key=lambda item: item[0] != "train"):
        names = listed_names(path, known, "", found.problems, must_exist=split != "test")
        indices = [at for name in names if (at := known[name]) is not None]
        again = [found.samples[at].name for at in indices if at in listed]
        found.notes += note_about(
            again, f"image(s) are in two split lists, and are left out of {split}"
        )
        listed = {**dict.fromkeys(indices, split), **listed}
    if "train" not in lists:
        listed = {**dict.fromkeys(range(len(found.samples)), "train"), **listed}
    unlisted = [sample.image for at, sample in enumerate(found.samples) if at not in listed]
    found.notes += note_about(unlisted, "pair(s) are in no split list, and are left out")
    found.samples = [found.samples[at]._replace(split=listed[at]) for at in sorted(listed)]


def pair_up(folder: ExportFolder, images: list[str], masks: list[str], format: str) -> FoundSamples:
    found = FoundSamples(format=format)
    if folder.image_folder:
        images = [name for name in images if f"/{folder.image_folder.strip('/')}/" in f"/{name}"]
    cores: set[tuple] = set()
    pairs = _match(folder, images, masks)
    while pairs:
        for key, sides in pairs.items():
            if twins := next((names for names in sides if len(names) > 1), None):
                cause = f"{twins[1]} has the same name, so the pairing is ambiguous"
                found.problems.append(
                    DataProblem(folder.path(twins[0]), cause, "Rename or remove one")
                )
                continue
            image, mask = sides[0][0], MaskFile(folder.path(sides[1][0]))
            found.samples.append(Sample(stem(image), folder.path(image), mask, key[0]))
        cores.update((key[0], key[-1]) for key in pairs)
        taken = {name for sides in pairs.values() for names in sides for name in names}
        images, masks = ([name for name in names if name not in taken] for names in (images, masks))
        # What is left may follow another rule, if its names differ only by a plain word.
        pairs = {
            key: sides
            for key, sides in _match(folder, images, masks).items()
            if (key[0], key[-1]) not in cores
            and all(_differs_plainly(n[0], key[-1]) for n in sides)
        }

    def is_other_version(name: str) -> bool:
        split = _role(folder, name)[2][0]
        return any((split, core) in cores for _, core, _ in _readings(name))

    versions = [name for name in masks if is_other_version(name)]
    orphans = [folder.path(name) for name in masks if not is_other_version(name)]
    found.samples.sort(key=lambda sample: sample.name)
    found.unlabelled = [folder.path(name) for name in images]
    found.notes += note_about(versions, "other version(s) of the masks are left out")
    if not found.samples or many_unmatched(found, len(orphans)):
        cause = "no image has its name, and images have no mask"
        remedy = (
            f"Name them alike: {base(images[0])} is one of those images"
            if images
            else "Add the images"
        )
        found.problems += [DataProblem(path, cause, remedy) for path in orphans]
    found.notes += note_about(orphans, "mask(s) have no image, and are left out")
    _apply_lists(folder, found)
    found.classes, found.values = read_class_list(folder)
    return found


def _differs_plainly(name: str, core: str) -> bool:
    rest = stem(base(name)).replace(core, "", 1)
    return not re.search(r"\d", rest) and all(w in (*IMAGE_WORDS, *MASK_WORDS) for w in words(rest))


def read(folder: ExportFolder) -> FoundSamples | None:
    masks = _masks_among(folder)
    places = (name.split("/", folder.shared_depth)[-1].lower() for name in masks)
    if not masks or any("panoptic" in place for place in places):
        return None
    chosen = set(masks)
    return pair_up(folder, [n for n in folder.images if n not in chosen], masks, "images and masks")
