"""The files of an export. Readers see only these, so no annotation can lead outside them."""

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mmseg_moe.utils import InputError, file_digest, first_line, read_text, text_digest

from ..io.file_listing import list_files, normalize_path
from ..problems import DataProblem
from .split_names import SplitNames

MAX_ANNOTATION_BYTES = 2**29
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")


def stem(name: str) -> str:
    """The name with its folders, and without its extension."""
    return normalize_path(posixpath.splitext(name)[0])


def basename(name: str) -> str:
    return posixpath.basename(name)


def parents(name: str) -> list[str]:
    return name.split("/")[:-1]


def path_endings(name: str) -> list[str]:
    """``a/b/c``, ``b/c`` and ``c``."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _as_uploaded(name: str) -> str:
    """A file's name as Label Studio's server stores it."""
    return re.sub(r"[^-\w.]", "", normalize_path(basename(name)).lower().strip().replace(" ", "_"))


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    return len(os.path.commonprefix([list(first), list(second)]))


@contextmanager
def reporting_malformed(path: str, where: str, problems: list[DataProblem]) -> Iterator[None]:
    """Turn an entry that is not as its format has it into a problem, and go on.

    Parsed JSON and XML may hold any type in any place, so using them raises these errors.
    """
    try:
        yield
    except DataProblem as problem:
        problems.append(problem)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        cause = f"{where} is malformed ({detail[:160]})"
        problems.append(DataProblem(path, cause, "Correct it, or export it again"))


def only_boxes_error(path: str) -> InputError:
    return InputError(
        f"{path} has only boxes, and boxes alone are not masks. Outline the objects as polygons or "
        "brush masks, and export them for segmentation."
    )


class ExportFolder:
    """A folder's files, by names that are relative to ``root`` and have forward slashes.

    Args:
        mask_suffix: Which masks to take, where images have several.
        image_folder: Which folder of images to take, where masks have several.
        masks: The folder of masks: its name at any depth, or its path.

    Attributes:
        images: The image files, masks included.
        others: All other files.
        used: The paths of the class lists, split lists and settings that have been used.
        bad_documents: The JSON files that cannot be parsed.
    """

    def __init__(
        self, root: Path, mask_suffix: str = "", image_folder: str = "", masks: str = ""
    ) -> None:
        self.root = root
        self.mask_suffix = mask_suffix
        self.image_folder = image_folder
        listing = list_files(root)
        self.images = [self.name(path) for path in listing.images]
        self.others = [self.name(path) for path in listing.others]
        self.problems = listing.problems
        self.used: set[str] = set()
        self._digests: dict[str, str] = {}
        self.bad_documents: list[DataProblem] = []
        self.mask_folder = posixpath.normpath(normalize_path(masks)) if masks else ""
        if masks and not any(map(self.is_named_mask, self.images)):
            self._add_mask_folder(Path(root, masks) if Path(root, masks).is_dir() else Path(masks))

    def _add_mask_folder(self, path: Path) -> None:
        self.mask_folder = Path(os.path.relpath(path.resolve(), self.root.resolve())).as_posix()
        listing = list_files(self.path(self.mask_folder))
        if not listing.images or self.mask_folder == ".":
            raise InputError(f"--masks takes a folder that holds only masks, and {path} is none")
        self.images = list(dict.fromkeys([*self.images, *map(self.name, listing.images)]))

    def is_named_mask(self, name: str) -> bool:
        """Whether it lies in the folder of ``--masks``."""
        place = f"/{normalize_path(name)}".find(f"/{self.mask_folder}/")
        return place == 0 or (place > 0 and not os.path.isdir(self.path(self.mask_folder)))

    def digest(self, name: str) -> str:
        """Of a label file's content, however it is laid out."""
        if name not in self._digests:
            self._digests[name] = text_digest(
                self.documents.get(name) or file_digest(self.path(name))
            )
        return self._digests[name]

    def path(self, name: str) -> str:
        return os.path.join(self.root, name.replace("/", os.sep))

    def name(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(suffixes)]

    def named(self, *basenames: str) -> list[str]:
        """In the order given, and then nearest the root first."""

        def rank(name: str) -> tuple[int, int]:
            return basenames.index(basename(name).lower()), name.count("/")

        names = [name for name in self.others if basename(name).lower() in basenames]
        return sorted(names, key=rank)

    def path_within_limit(self, name: str) -> str:
        path = self.path(name)
        if os.path.getsize(path) > MAX_ANNOTATION_BYTES:
            cause = f"it is larger than the limit of {MAX_ANNOTATION_BYTES >> 20} MiB"
            raise DataProblem(path, cause, "Export the data in parts")
        return path

    def text(self, name: str) -> str:
        return read_text(self.path_within_limit(name))

    @cached_property
    def documents(self) -> dict[str, Any]:
        """Every JSON file's content, less LabelMe's copy of the image."""
        documents = {}
        for name in self.ending(".json"):
            try:
                content = json.loads(Path(self.path_within_limit(name)).read_bytes())
            except DataProblem as problem:
                self.bad_documents.append(problem)
            except (ValueError, RecursionError, OSError) as error:
                cause = f"it is not valid JSON ({first_line(error)})"
                self.bad_documents.append(DataProblem(self.path(name), cause, "Export it again"))
            else:
                if isinstance(content, dict) and "imageData" in content:
                    content["imageData"] = bool(content["imageData"])
                documents[name] = content
        return documents

    def documents_with(self, *keys: str) -> dict[str, dict]:
        objects = {name: found for name, found in self.documents.items() if isinstance(found, dict)}
        return {name: found for name, found in objects.items() if found.keys() >= set(keys)}

    @cached_property
    def shared_depth(self) -> int:
        """How many folders every image is in. Their names tell nothing apart."""
        return len(os.path.commonprefix([parents(name) for name in self.images]))

    @cached_property
    def split_names(self) -> SplitNames:
        folders = {part for name in self.images + self.others for part in parents(name)}
        return SplitNames([*folders, *(stem(basename(name)) for name in self.ending(".json"))])

    def split_of(self, name: str) -> str | None:
        """By a file's folders."""
        return self.split_names.find(*parents(name)[self.shared_depth :])

    @cached_property
    def _by_path(self) -> dict[str, str]:
        return {normalize_path(name): name for name in self.images}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.images:
            index[stem(name)].append(name)
        return dict(index)

    def namesake(self, name: str, reference: str) -> str | None:
        """The image beside a file, with its stem. Of several, the one like ``reference``."""
        extension = posixpath.splitext(reference)[1].lower()
        images = self._by_stem.get(stem(name), [])
        return max(images, key=lambda image: image.lower().endswith(extension), default=None)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path, name in self._by_path.items():
            for ending in path_endings(path.lower()):
                index[ending].append(name)
        return dict(index)

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.images:
            index[_UPLOAD_PREFIX.sub("", _as_uploaded(name))].append(name)
        return dict(index)

    def _candidates(self, reference: str) -> Iterator[list[str]]:
        """Groups of images that ``reference`` may mean, the most alike in their paths first."""
        for ending in path_endings(reference.lower()):
            yield self._by_ending.get(ending, [])
        wanted = _as_uploaded(reference)
        names = self._by_upload_name.get(_UPLOAD_PREFIX.sub("", wanted), ())
        uploads = {name: _as_uploaded(name) for name in names}
        yield [name for name, up in uploads.items() if wanted.endswith(up) or up.endswith(wanted)]

    def find_image(self, reference: str, source: str, split: str | None = None) -> str | None:
        """The image that the annotation file ``source`` means. Its path may be stale."""
        reference = normalize_path(reference)
        source_folder = posixpath.dirname(normalize_path(source))
        beside = posixpath.normpath(posixpath.join(source_folder, reference))
        if beside in self._by_path:
            return self._by_path[beside]

        def fit(name: str) -> tuple:
            folders = parents(name)
            return (
                _common_length(normalize_path(name).split("/")[::-1], reference.split("/")[::-1]),
                split is not None and split == self.split_names.find(*folders),
                _common_length(folders, parents(source)),
                any(f"_{folder}_" in f"_{stem(basename(source))}_" for folder in folders),
                not {"mask", "masks", "overlays"}.intersection(folders),
            )

        states_split = split and split == self.split_names.find(*parents(reference))
        for names in self._candidates(reference):
            if states_split:  # a namesake in another split is another image
                names = [name for name in names if self.split_of(name) in (split, None)]
            if len(names) > 1:
                names = sorted(names, key=fit, reverse=True)
                if fit(names[0]) == fit(names[1]):
                    cause = f"{reference!r} may be {names[0]} or {names[1]}"
                    raise DataProblem(self.path(source), cause, "Keep one of them")
            if names:
                return names[0]
        return None
