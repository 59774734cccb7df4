"""Training crops drawn on the GPU, from images that stay there."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose, InfiniteSampler
from mmengine.device import get_device
from mmengine.runner import Runner
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor
from torch.utils.data import DataLoader

from mmseg_moe.datasets import FitScale, Relight
from mmseg_moe.datasets.io.masks import IGNORE_INDEX, count_codes
from mmseg_moe.datasets.scene_dataset import inner_datasets
from mmseg_moe.datasets.transforms.resize import corner_around, resize_image, resize_labels
from mmseg_moe.utils import available_cores, track
from mmseg_moe.utils.config import dataset_configs

LOADING_STEPS = ("LoadSceneImage", "LoadSceneBands", "ScaleBands", "LoadSceneMask")
RANDOM_STEPS = ["FitScale", "RandomFlip", "Relight", "PackSegInputs"]
MEMORY_SHARE = 0.25  # of what is free on the GPU
MIN_CROPS_PER_IMAGE = 3  # or loading every image first would not pay
POINTS_PER_CLASS = 64
LOADED_AT_ONCE = 32


class HeldImage(NamedTuple):
    """An image, no larger than the pipeline will ever need it.

    Attributes:
        pixels: C×H×W.
        labels: 1×H×W.
        class_points: Classes×N×2: rows and columns of random pixels of each class that it shows.
    """

    path: str
    original_size: tuple[int, int]
    pixels: Tensor
    labels: Tensor
    class_points: np.ndarray


def _class_points(labels: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    classes = [value for value in count_codes(labels)[0] if value != IGNORE_INDEX]
    places = [rng.choice(np.flatnonzero(labels == value), POINTS_PER_CLASS) for value in classes]
    return np.stack(np.divmod(np.array(places, int), labels.shape[1]), -1)


def memory_for_images() -> float:
    """In bytes."""
    return MEMORY_SHARE * torch.cuda.mem_get_info()[0]


class DeviceCrops:
    """Does what a plan's pipeline does: ``FitScale`` with a window, ``RandomFlip``, ``Relight``.

    The random choices are those steps' own. A step's batch depends on the seed and the step alone.
    """

    def __init__(self, runner: Runner, loader: DataLoader, steps: Sequence[BaseTransform]) -> None:
        *loading, scale, flip, relight, _ = steps
        self.runner = runner
        self.loader = loader
        self.load = Compose(loading)
        self.scale: FitScale = scale
        self.flip_probability = flip.prob
        self.relight: Relight = relight
        self.images: list[HeldImage] = []

    @classmethod
    def if_possible(cls, runner: Runner, loader: DataLoader, steps: int) -> "DeviceCrops | None":
        """``None`` for another kind of pipeline, or for images that do not fit on the GPU."""
        pipelines = [data.get("pipeline") for data in dataset_configs(runner.cfg, ("train",))]
        member = next(inner_datasets(loader.dataset), None)
        if member is None or not pipelines or pipelines.count(pipelines[0]) < len(pipelines):
            return None
        transforms = member.pipeline.transforms
        names = [type(step).__name__ for step in transforms]
        if names[-4:] != RANDOM_STEPS or not set(names[:-4]).issubset(LOADING_STEPS):
            return None
        scale, flip = transforms[-4:-2]
        if not (scale.window and flip.direction == "horizontal" and isinstance(flip.prob, float)):
            return None
        if type(loader.sampler) is not InfiniteSampler or loader.batch_size is None:
            return None
        crops = cls(runner, loader, transforms)
        return crops if crops._hold_images(steps * loader.batch_size) else None

    def _read(self, info: dict) -> HeldImage:
        results = self.load(info)
        image = results["img"]
        labels = results["gt_seg_map"]
        original = image.shape[0], image.shape[1]
        largest = self.scale.sizing.size_for(*original, self.scale.ratio_range[1])
        size = min(original[0], largest[0]), min(original[1], largest[1])
        pixels = torch.from_numpy(resize_image(image, size)).permute(2, 0, 1)
        labels = np.ascontiguousarray(resize_labels(labels, size), np.uint8)
        points = _class_points(labels)
        return HeldImage(info["img_path"], original, pixels, torch.from_numpy(labels)[None], points)

    def _hold_images(self, crops: int) -> bool:
        dataset = self.loader.dataset
        infos = [dataset.get_data_info(index) for index in range(len(dataset))]  # type: ignore[attr-defined, arg-type]
        keys = [(info["img_path"], info["seg_map_path"]) for info in infos]
        distinct = list(dict(zip(keys, infos, strict=True)).values())
        if crops < MIN_CROPS_PER_IMAGE * len(distinct):
            return False
        held = {}
        limit = memory_for_images()
        used = 0
        starts = range(0, len(distinct), LOADED_AT_ONCE)
        with ThreadPoolExecutor(min(available_cores(), 8)) as pool:
            for start in track(starts, "Moving the images to the GPU", len(starts)):
                chunk = distinct[start : start + LOADED_AT_ONCE]
                for info, image in zip(chunk, pool.map(self._read, chunk), strict=True):
                    used += image.pixels.nbytes + image.labels.nbytes
                    if used * len(distinct) / (start + len(chunk)) > limit:
                        return False
                    held[info["img_path"], info["seg_map_path"]] = image._replace(
                        pixels=image.pixels.to(get_device()), labels=image.labels.to(get_device())
                    )
        self.images = [held[key] for key in keys]
        return True

    def _crop(self, image: HeldImage, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        def on_class(spans: Sequence[int]) -> list[int]:
            if not len(image.class_points):
                return []
            point = rng.choice(rng.choice(image.class_points))
            return corner_around(point, spans, image.labels.shape[1:], rng)

        scaled = self.scale.random_size(image.original_size, rng)
        shape = image.labels.shape[1:]
        (rows, columns), size = self.scale.random_window(shape, scaled, on_class, rng)
        pixels = image.pixels[None, :, rows, columns].float()
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)[0]
        labels = F.interpolate(image.labels[None, :, rows, columns], size, mode="nearest-exact")[0]
        if rng.random() < self.flip_probability:
            return pixels.flip(2), labels.flip(2)
        return pixels, labels

    def _batch(self, indices: Sequence[int], rng: np.random.Generator) -> dict:
        images = [self.images[index] for index in indices]
        first = images[0].pixels
        is_photo = first.dtype == torch.uint8 and len(first) == 3
        lights = [self.relight.random_light(len(first), rng) for _ in images]
        all_gains = torch.from_numpy(np.array([gains for _, gains in lights], np.float32))
        if first.is_cuda:
            all_gains = all_gains.pin_memory().to(first.device, non_blocking=True)
        batch: dict = {"inputs": [], "data_samples": []}
        for image, (gamma, _), gains in zip(
            images, lights, all_gains[..., None, None], strict=True
        ):
            pixels, labels = self._crop(image, rng)
            if is_photo:
                pixels = (pixels.pow_(gamma) * gains).mul_(255 ** (1 - gamma)).clamp_(max=255)
            else:
                pixels = pixels * gains
            sample = SegDataSample(metainfo={"img_path": image.path})
            sample.gt_sem_seg = PixelData(data=labels.long())
            batch["inputs"].append(pixels)
            batch["data_samples"].append(sample)
        return batch

    def batches(self, indices: Iterator[int], first_step: int) -> Iterator[dict]:
        """``indices`` is the sampler's order, from that step on."""
        for step in count(first_step):
            rng = np.random.default_rng([self.runner.seed, self.runner.rank, step])
            yield self._batch(list(islice(indices, self.loader.batch_size)), rng)
