"""Training a head on a frozen backbone's stored features."""

import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.structures import PixelData
from mmseg.registry import LOOPS
from mmseg.structures import SegDataSample
from torch import Tensor

from mmseg_moe.checkpoint.formats import state_digest
from mmseg_moe.datasets import Relight
from mmseg_moe.datasets.io.masks import IGNORE_INDEX, count_codes
from mmseg_moe.datasets.scene_dataset import inner_datasets
from mmseg_moe.datasets.transforms.resize import place_on_class
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.models.backbones.dinov2 import PublishedViT
from mmseg_moe.ops.arithmetic import bf16_autocast
from mmseg_moe.utils import InputError, text_digest, track
from mmseg_moe.utils.config import find_typed_dicts

from ..optimizers.fast_optim_wrapper import precision_of
from ..run_state import unwrap_model
from .feature_store import FeatureStore, content_key
from .resumable_loop import ResumableTrainLoop


class AugmentedCopy(NamedTuple):
    """One pass of one image through the data set's pipeline. ``grid`` is in patches.

    The features have a key of their own, so that they outlast a change to the labels.
    """

    number: int
    key: str
    features_key: str
    path: str
    fold: int | None
    grid: tuple[int, int]
    classes: list[int]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


@LOOPS.register_module()
class StoredFeatureLoop(ResumableTrainLoop):
    """Runs each frozen ``DINOv2`` once for each view of an image, and trains on crops of the views.

    The data set's pipeline makes the views, whose sides must be multiples of 14. A step's batch
    depends on the seed and the step alone. Views that outgrow the store take turns in it.
    Crops are mirrored at random only if the pipeline mirrors images.

    Args:
        views: How many in all. There is at least one of each image.
        crop: A crop's side, in patches.
        on_object: How often a crop is placed on a class drawn at random, however rare.
        relight: The strength of ``Relight`` on each crop's pixels.
        first_pipeline: Makes each image's first view, in place of the data set's pipeline. A view
            that is exactly what validation sees saves the backbone a pass.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        *,
        views: int | None = None,
        crop: int = 16,
        on_object: float = 0.0,
        relight: float = 1.0,
        first_pipeline: Sequence[dict] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(runner, dataloader, **kwargs)
        self.model = unwrap_model(runner)
        self.dataset = self.dataloader.dataset
        self.networks = [m for m in self.model.modules() if isinstance(m, PublishedViT)]
        if not self.networks or not all(network.frozen for network in self.networks):
            raise InputError(
                "StoredFeatureLoop needs a frozen DINOv2. Use ResumableTrainLoop to tune one."
            )
        self.crop = crop
        self.on_object = on_object
        self.relight = Relight(relight)
        self.first_pipeline = first_pipeline and Compose(first_pipeline)
        self.folds: dict[str, int] = {}
        for member in inner_datasets(self.dataset):
            self.folds.update(getattr(member, "folds", {}))
        steps = find_typed_dicts(runner.cfg.train_dataloader)
        flips = [step for step in steps if step["type"] == "RandomFlip" and step.get("prob")]
        self.mirrors = any("horizontal" in flip.get("direction", "horizontal") for flip in flips)
        crops = self._max_iters * self.dataloader.batch_size * runner.world_size
        self.views = max(runner.world_size, min(max(views or 0, len(self.dataset)), crops))
        self._in_bfloat16 = precision_of(runner.cfg, get_device()) == "bf16"

    def _source(self, number: int) -> tuple[str, dict[str, Tensor]]:
        turn, place = divmod(number, len(self.dataset))
        index = int(self._order[place])
        info = self.dataset.get_data_info(index)
        path = info["img_path"]
        with _seeded(int(text_digest(self._seed, os.path.basename(path), turn)[:8], 16)):
            if turn == 0 and self.first_pipeline:
                item = self.first_pipeline(info)
            else:
                item = self.dataset[index]
        image = item["inputs"]
        labels = item["data_samples"].gt_sem_seg.data[0]
        if image.shape[1] % PATCH or image.shape[2] % PATCH:
            raise InputError(
                f"StoredFeatureLoop needs FitScale(multiple={2 * PATCH}) in the pipeline"
            )
        return path, {"image": image.permute(1, 2, 0), "labels": labels.to(torch.uint8)}

    def _normalised(self, image: Tensor) -> Tensor:
        batch = {"inputs": [image.permute(2, 0, 1)], "data_samples": [SegDataSample()]}
        padded = self.model.data_preprocessor(batch)["inputs"]
        return padded[..., : image.shape[0], : image.shape[1]]

    @torch.no_grad()
    def _features(self, image: Tensor) -> dict[str, Tensor]:
        image = self._normalised(image)
        with bf16_autocast(image.device.type):
            outputs = [network.compute(image)[0] for network in self.networks]
        return {f"features{n}": x.cpu().bfloat16() for n, x in enumerate(outputs)}

    def _stored(self, key: str, make: Callable[[], dict[str, Tensor]]) -> dict[str, Any]:
        entry = self.store.get(key)
        if not entry:
            entry = make()
            self.store.put(key, entry)
        return entry

    def _prepare(self, number: int) -> AugmentedCopy:
        path, source = self._source(number)
        key = content_key("view", *source.values())
        features_key = content_key(self._identity, self._normalised(source["image"]))
        self._stored(key, lambda: source)
        self._stored(features_key, lambda: self._features(source["image"]))
        for used in (key, features_key):
            self.store.keep(used)
        labels = source["labels"].numpy()
        grid = labels.shape[0] // PATCH, labels.shape[1] // PATCH
        classes = [int(c) for c in count_codes(labels)[0] if c != IGNORE_INDEX]
        return AugmentedCopy(number, key, features_key, path, self.folds.get(path), grid, classes)

    def _cut(
        self, view: AugmentedCopy, size: Sequence[int], wanted: int | None, rng: np.random.Generator
    ) -> list[Tensor]:
        entry = self._stored(view.key, lambda: self._source(view.number)[1])
        entry |= self._stored(view.features_key, lambda: self._features(entry["image"][:]))
        # Drawn from past the edges and moved in, or the borders would seldom be seen.
        sides = list(zip(size, view.grid, strict=True))
        corner: list = [rng.integers(-(n // 4), side - n + n // 4 + 1) for n, side in sides]
        if wanted is not None:
            is_wanted = entry["labels"][:].numpy() == wanted
            found = np.where(is_wanted, np.uint8(wanted), np.uint8(IGNORE_INDEX))
            corner = [at // PATCH for at in place_on_class(found, [PATCH * n for n in size], rng)]
        top, left = np.clip(corner, 0, np.subtract(view.grid, size)).tolist()
        parts = []
        for name in ("image", "labels", *(f"features{n}" for n in range(len(self.networks)))):
            unit = 1 if name.startswith("features") else PATCH
            rows = slice(unit * top, unit * (top + size[0]))
            columns = slice(unit * left, unit * (left + size[1]))
            parts.append(entry[name][rows, columns])
        return [part.flip(1) for part in parts] if rng.random() < 0.5 and self.mirrors else parts

    def _batch(
        self, views: Sequence[AugmentedCopy], holders: dict[int, list[AugmentedCopy]], step: int
    ) -> dict:
        rng = np.random.default_rng([self._seed, self.runner.rank, step])
        # For dropout, which is then the same after a resume.
        torch.manual_seed(int(text_digest(self._seed, self.runner.rank, step)[:8], 16))
        picks = []
        for _ in range(self.dataloader.batch_size):
            wanted = None
            if holders and rng.random() < self.on_object:
                wanted = int(rng.choice(list(holders)))
            among = views if wanted is None else holders[wanted]
            picks.append((among[int(rng.integers(len(among)))], wanted))
        size = [min(self.crop, *(view.grid[axis] for view, _ in picks)) for axis in (0, 1)]
        crops = [self._cut(view, size, wanted, rng) for view, wanted in picks]
        images, labels, *features = zip(*crops, strict=True)
        with _seeded(int(rng.integers(2**32))):
            relit = [self.relight({"img": image.contiguous().numpy()})["img"] for image in images]
        samples = [SegDataSample(gt_sem_seg=PixelData(data=mask[None].long())) for mask in labels]
        for sample, (view, _) in zip(samples, picks, strict=True):
            sample.set_metainfo({"img_path": view.path, "fold": view.fold})
        inputs = [torch.from_numpy(image).permute(2, 0, 1) for image in relit]
        return {
            "inputs": inputs,
            "data_samples": samples,
            "features": [*map(torch.stack, features)],
        }

    def batches(self) -> Iterator[dict]:
        runner = self.runner
        self._seed = runner.seed - runner.rank * runner._randomness_cfg.get("diff_rank_seed", False)
        self._order = np.random.default_rng(self._seed).permutation(len(self.dataset))
        networks = [(state_digest(vit.state_dict()), vit.blocks) for vit in self.networks]
        self._identity = text_digest(networks)
        self.store = FeatureStore()
        return self._rounds(range(runner.rank, self.views, runner.world_size))

    def _rounds(self, own: Sequence[int]) -> Iterator[dict]:
        patches = np.mean([self._source(n)[1]["labels"].numel() for n in own[:4]]) / PATCH**2
        widths = sum(len(n.blocks) * n.layernorm.weight.numel() for n in self.networks)
        needed = 1.3 * self.views * patches * (2 * widths + 4 * PATCH**2)
        rounds = min(len(own), self._max_iters, math.ceil(needed / max(self.store.capacity, 1)))
        for turn, steps in groupby(
            range(self._iter, self._max_iters), lambda s: s * rounds // self._max_iters
        ):
            numbers = own[turn::rounds]
            views = [*map(self._prepare, track(numbers, "Running the backbone", len(numbers)))]
            holders: dict[int, list[AugmentedCopy]] = {}
            for view in views:
                for label in view.classes:
                    holders.setdefault(label, []).append(view)
            yield from (self._batch(views, holders, step) for step in steps)

    @contextmanager
    def _recalling(self, answers: Sequence) -> Iterator[None]:
        for network, answer in zip(self.networks, answers, strict=True):
            network.recall = answer
        try:
            yield
        finally:
            for network in self.networks:
                network.recall = None

    def step(self, data_batch: dict) -> dict:
        def stored(features: Tensor, image: Tensor) -> Tensor:
            features = features.to(image.device, non_blocking=True)
            return features if self._in_bfloat16 else features.float()

        with self._recalling(
            [partial(stored, features) for features in data_batch.pop("features")]
        ):
            return super().step(data_batch)

    @contextmanager
    def validating(self) -> Iterator[None]:
        """The backbone runs once on an image, in fp32 like `test`, unless it is a stored view."""

        def remembered(number: int, image: Tensor) -> Tensor:
            view = self.store.get(content_key(self._identity, image))
            if view:
                return view[f"features{number}"][:][None].to(image.device, image.dtype)
            key = content_key(f"{self._identity} {number}", image)
            entry = self._stored(key, lambda: {"features": self.networks[number].compute(image)})
            return entry["features"][:].to(image.device)

        with self._recalling([partial(remembered, number) for number in range(len(self.networks))]):
            yield
