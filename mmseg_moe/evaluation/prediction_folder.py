import os
from pathlib import Path

import numpy as np

from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import file_digest
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import palette_of, write_labels


class PredictionFolder:
    """Saves a data set's predictions under their images' names, relative to ``root`` if given.

    Args:
        for_server: Number the classes as the data set's own files do, as a benchmark's server
            wants. Otherwise they count from 0, as everywhere else.
        mark: See ``Provenance.file_mark``.
    """

    def __init__(
        self,
        folder: Path,
        dataset_meta: dict,
        root: Path | None = None,
        for_server: bool = False,
        mark: str = "",
    ) -> None:
        self.folder = folder
        self.meta = dataset_meta
        self.root = root
        self.for_server = for_server
        self.mark = mark
        self._sources: dict[Path, Path] = {}

    def output_for(self, sample: dict, suffix: str = ".png") -> Output:
        image = Path(os.path.abspath(sample["img_path"]))
        root = self.root
        name = image.relative_to(root) if root and image.is_relative_to(root) else Path(image.name)
        path = self.folder / name.with_suffix(suffix)
        if self._sources.setdefault(path, image) != image:
            raise InputError(f"{image} and {self._sources[path]} would both be saved as {path}")
        for source in filter(None, (image, sample.get("seg_map_path"))):
            if path.resolve() == Path(source).resolve():
                raise InputError(f"{path} is an input. Choose another output folder.")
        return Output(path, file_digest(image) if image.is_file() else str(image), self.mark)

    def save(self, sample: dict, labels: np.ndarray) -> None:
        palette = palette_of(self.meta)
        if self.for_server and sample.get("reduce_zero_label"):
            labels = labels + 1
            palette = [[0, 0, 0], *palette]
        write_labels(labels, palette, self.output_for(sample))
