"""The files of an export. Readers see only these, so no annotation can lead outside them."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mmseg_moe.utils.errors import InputError, first_line
from mmseg_moe.utils.files import read_text

from ..io.file_listing import list_files
from ..paired_folders import normal
from ..problems import DataProblem

MAX_ANNOTATION_BYTES = 2**29
_ONLY_ALONE = ("eval", "evaluation", "dev", "holdout")  # in a longer name, they mean other things
SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "validset"), "val"),
    **dict.fromkeys(_ONLY_ALONE, "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")


def words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def split_named(*parts: str) -> str | None:
    """The last part that is a split's name (``val2017``), or else has one (``instances_Train``)."""
    names = [words(part) for part in reversed(parts)]
    if whole := next((name[0] for name in names if len(name) == 1 and name[0] in SPLITS), None):
        return SPLITS[whole]
    for name in names:
        if len(named := {SPLITS[w] for w in name if w in SPLITS and w not in _ONLY_ALONE}) == 1:
            return named.pop()
    return None


def _as_uploaded(name: str) -> str:
    """A file's name as Label Studio's server stores it."""
    return re.sub(r"[^-\w.]", "", normal(base(name)).lower().strip().replace(" ", "_"))


def stem(name: str) -> str:
    return normal(posixpath.splitext(name)[0])


def base(name: str) -> str:
    return posixpath.basename(name)


def parents(name: str) -> list[str]:
    return name.split("/")[:-1]


@contextmanager
def reporting_malformed(path: str, where: str, problems: list[DataProblem]) -> Iterator[None]:
    """Turn an entry that is not as its format has it into a problem, and go on."""
    try:
        yield
    except DataProblem as problem:
        problems.append(problem)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        cause = f"{where} is malformed ({detail[:160]})"
        problems.append(DataProblem(path, cause, "Correct it, or export it again"))


class ExportFolder:
    """Names are relative to ``root``, with forward slashes."""

    def __init__(self, root: Path, mask_suffix: str = "", image_folder: str = "") -> None:
        found, prefix = list_files(root), os.path.join(root, "")
        self.root, self.mask_suffix, self.image_folder = root, mask_suffix, image_folder
        self.problems, self.notes = found.problems, found.notes()
        self.bad_documents: list[DataProblem] = []
        self.images, self.others = (
            [path.removeprefix(prefix).replace(os.sep, "/") for path in paths]
            for paths in found[:2]
        )

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(suffixes)]

    def named(self, *names: str) -> list[str]:
        """In the order given, and then nearest the root first."""
        found = [name for name in self.others if base(name).lower() in names]
        return sorted(found, key=lambda name: (names.index(base(name).lower()), name.count("/")))

    def sized(self, name: str) -> str:
        if os.path.getsize(path := self.path(name)) > MAX_ANNOTATION_BYTES:
            cause = f"it is larger than the limit of {MAX_ANNOTATION_BYTES >> 20} MiB"
            raise DataProblem(path, cause, "Export the data in parts")
        return path

    def text(self, name: str) -> str:
        return read_text(self.sized(name))

    @cached_property
    def documents(self) -> dict[str, Any]:
        """Every JSON file's content, less LabelMe's copy of the image."""
        documents = {}
        for name in self.ending(".json"):
            try:
                documents[name] = content = json.loads(Path(self.sized(name)).read_bytes())
            except DataProblem as problem:
                self.bad_documents.append(problem)
            except (ValueError, RecursionError, OSError) as error:
                cause = f"it is not valid JSON ({first_line(error)})"
                self.bad_documents.append(DataProblem(self.path(name), cause, "Export it again"))
            else:
                if isinstance(content, dict) and "imageData" in content:
                    content["imageData"] = bool(content["imageData"])
        return documents

    @cached_property
    def _by_base(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.images:
            index.setdefault(normal(base(name)).lower(), []).append(name)
        return index

    @cached_property
    def _by_upload(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.images:
            index.setdefault(_UPLOAD_PREFIX.sub("", _as_uploaded(name)), []).append(name)
        return index

    def _namesakes(self, reference: str) -> list[str]:
        if same := self._by_base.get(base(reference).lower()):
            return same
        ours = _as_uploaded(reference)
        return [
            name
            for name in self._by_upload.get(_UPLOAD_PREFIX.sub("", ours), ())
            if ours.endswith(_as_uploaded(name)) or _as_uploaded(name).endswith(ours)
        ]

    @cached_property
    def _by_path(self) -> dict[str, str]:
        return {normal(name): name for name in self.images}

    def find_image(self, reference: str, source: str, split: str | None = None) -> str | None:
        """The image that the annotation file ``source`` means. Its path may be stale."""
        reference = normal(reference)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(normal(source)), reference))
        if beside in self._by_path:
            return self._by_path[beside]

        def common(first: Iterable[str], second: Iterable[str]) -> int:
            return len(os.path.commonprefix([list(first), list(second)]))

        def fit(name: str) -> tuple:
            tail = common(normal(name).split("/")[::-1], reference.split("/")[::-1])
            same_split = split is not None and split == split_named(*parents(name))
            photo = not {"mask", "masks", "overlays"}.intersection(parents(name))
            named = any(f"_{part}_" in f"_{stem(base(source))}_" for part in parents(name))
            return tail, same_split, common(parents(name), parents(source)), named, photo

        names = self._namesakes(reference)
        if split and split == split_named(*parents(reference)):  # another split's is another image
            names = [name for name in names if self.split_of(name) in (split, None)]

        ranked = sorted(((fit(name), name) for name in names), reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            cause = f"{reference!r} may be {ranked[0][1]} or {ranked[1][1]}"
            raise DataProblem(self.path(source), cause, "Keep one of them")
        return ranked[0][1] if ranked else None

    def split_of(self, name: str) -> str | None:
        """By its folders, less those that every image shares, whose names tell nothing apart."""
        return split_named(*parents(name)[self.shared_depth :])

    @cached_property
    def shared_depth(self) -> int:
        return len(os.path.commonprefix([parents(name) for name in self.images]))


def boxes_alone(path: str) -> InputError:
    return InputError(
        f"{path} has only boxes, and boxes alone are not masks. Outline the objects as polygons or "
        "brush masks, and export them for segmentation."
    )
