"""``mmseg-moe init``: a config for a user's own folder of images and masks."""

import random
from collections.abc import Sequence
from pathlib import Path

from ..datasets.check import map_files
from ..datasets.layouts import Split, find_splits
from ..datasets.mask_survey import MaskSurvey
from ..datasets.masks import VOID, Value, read_raw_mask
from ..datasets.pairs import Pair, find_pairs
from ..datasets.problems import DataProblem, refuse
from ..errors import InputError
from ..files import atomic_write, require_absent
from ..resources import base_reference
from ..visualization.label_maps import distinct_colours

VAL_SHARE = 0.2

TEMPLATE = """\
_base_ = "{base}"

# Each value in the masks, and its class. None is void: neither trained on nor scored.
mask_values = [
{mask_values}
]
classes = {classes}
palette = {palette}
data = dict(
    data_root={root},
    metainfo=dict(classes=classes, palette=palette),
    mask_values=mask_values,{extras}
)
train_data = dict({train})
val_data = dict({val})

model = dict(decode_head=dict(num_classes=len(classes)))
train_dataloader = dict(batch_size=4, dataset=dict(**data, **train_data))
val_dataloader = dict(dataset=dict(**data, **val_data))
test_dataloader = val_dataloader
train_cfg = dict(max_iters=2000, val_interval=500)
"""


def _literal(value: object) -> str:
    """Python source in which mmengine finds no ``{{ ... }}`` to substitute."""
    return repr(value).replace("{", r"\x7b")


def _split_source(split: Split) -> str:
    folders = f"img_path={_literal(split.images)}, seg_map_path={_literal(split.masks)}"
    names = f", ann_file={_literal(split.names)}" if split.names else ""
    return f"data_prefix=dict({folders}){names}"


def _hold_out(split: Split, pairs: list[Pair], out: Path, seed: int) -> list[Split]:
    """Write seeded split lists beside the config, since the data folder may be read-only."""
    if len(pairs) < 2:
        raise InputError("At least two images are needed, to keep one for validation")
    names = sorted(pair.name for pair in pairs)
    random.Random(seed).shuffle(names)
    cut = max(1, round(VAL_SHARE * len(names)))
    lists = {out.with_suffix(".train.txt"): names[cut:], out.with_suffix(".val.txt"): names[:cut]}
    for path in lists:
        require_absent(path)
    for path, chosen in lists.items():
        with atomic_write(path) as stream:
            stream.write("".join(f"{name}\n" for name in sorted(chosen)).encode())
    return [split._replace(names=str(path.resolve())) for path in lists]


def write_config(
    data_dir: str | Path,
    classes: Sequence[str],
    out: str | Path,
    *,
    mask_values: Sequence[Sequence[Value]] | None = None,
    void: Sequence[Value] = (),
    mask_suffix: str = "",
    exif: str = "auto",
    seed: int = 0,
) -> list[tuple[Value, str | None]]:
    """Write the config, and return the mapping from mask values to classes."""
    root, out = Path(data_dir).expanduser().resolve(), Path(out)
    if not 2 <= len(classes) <= VOID or len(set(classes)) < len(classes) or not all(classes):
        raise InputError(f"--classes needs 2 to {VOID} distinct names, the background included")
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, got {out}")
    require_absent(out)
    splits = [split for split in find_splits(root) if split]
    pairs: list[Pair] = []
    problems: list[DataProblem] = []
    for images, masks, names in splits:
        found, faults = find_pairs(
            str(root / images), str(root / masks), names and str(root / names),
            mask_suffix=mask_suffix and f"{mask_suffix.removesuffix('.png')}.png",
        )  # fmt: skip
        pairs, problems = pairs + found, problems + faults
    if not pairs:
        hint = "If masks are named like NAME_mask.png, pass --mask-suffix _mask"
        problems.insert(0, DataProblem(root, "no image has a mask of the same name", hint))
    survey = MaskSurvey()
    for mask in map_files(read_raw_mask, [pair.mask for pair in pairs], "Reading masks"):
        problems.append(mask) if isinstance(mask, DataProblem) else survey.add(mask)
    refuse(problems, most=100)

    mapping = survey.mapping(classes, mask_values, void)
    colours = {name: list(value) for value, name in mapping if isinstance(value, tuple)}
    palette = [colours[name] for name in classes] if colours else distinct_colours(len(classes))
    if len(splits) == 1:
        splits = _hold_out(splits[0], pairs, out, seed)
    extras = {"exif": exif} if exif != "auto" else {}
    if mask_suffix:
        extras["seg_map_suffix"] = f"{mask_suffix.removesuffix('.png')}.png"
    text = TEMPLATE.format(
        base=base_reference("_base_/own_data.py"),
        mask_values="\n".join(f"    {_literal(pair)}," for pair in mapping),
        classes=_literal(list(classes)),
        palette=palette,
        root=_literal(str(root)),
        extras="".join(f"\n    {key}={_literal(value)}," for key, value in extras.items()),
        train=_split_source(splits[0]),
        val=_split_source(splits[1]),
    )
    with atomic_write(out) as stream:
        stream.write(text.encode())
    return mapping
