"""Each labelling tool's export, against labels worked out from its maker's rules."""

import base64
import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from support import blocks, cli, noise, real_data, save, scanned

from mmseg_moe.datasets import folder_scan as zips
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.formats import export_folder as folder
from mmseg_moe.datasets.mask_decoder import MaskDecoder
from mmseg_moe.utils.errors import InputError

HEIGHT, WIDTH = 40, 50
BIG, SMALL = (5, 4, 45, 36), (10, 8, 20, 16)  # left, top, right, bottom


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def expected(*boxes):
    names = np.full((HEIGHT, WIDTH), "background", object)
    for name, (left, top, right, bottom) in boxes:
        names[top:bottom, left:right] = name
    return names


NESTED = expected(("wall", BIG), ("door", SMALL))


def read(root="data", strict=True, **reading):
    """Each image's labels as names."""
    data = scanned(root, strict, **reading)
    coding = MaskDecoder.from_values(map_classes(data.scan).values, map_classes(data.scan).classes)
    names = np.array(
        [*map_classes(data.scan).classes, *["void"] * (256 - len(map_classes(data.scan).classes))],
        object,
    )
    return data, {
        Path(f.sample.name).name: names[coding.decode(f.sample.label.read(f.size, "auto"))]
        for f in data.scan.samples
    }


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def photos(place="data", names="ab"):
    for seed, name in enumerate(names):
        save(f"{place}/{name}.jpg", noise(HEIGHT, WIDTH, [seed, len(place)]))


def coco(*segmentations, path="data/labels.json", names="ab", **more):
    images = [
        dict(id=i, file_name=f"{n}.jpg", height=HEIGHT, width=WIDTH) for i, n in enumerate(names)
    ]
    categories = [
        dict(id=0, name="things", supercategory="none"),
        dict(id=3, name="wall", supercategory="things"),
        dict(id=7, name="door", supercategory="things"),
    ]
    annotations = [
        dict(id=i, image_id=0, category_id=c, segmentation=s, bbox=[30, 20, 20, 20], iscrowd=i % 2)
        for i, (c, s) in enumerate(segmentations)
    ]
    write(path, {**dict(images=images, categories=categories, annotations=annotations), **more})


def flat(box):
    return [sum(ring(*box), [])]


def runs(covered):
    """Lengths of alternating runs, the empty ones first."""
    edges = np.flatnonzero(np.diff([0, *covered.ravel().astype(int), 2]))
    return np.diff([0, *edges]).tolist()


@pytest.mark.parametrize("form", ["polygon", "list", "string"])
def test_coco_puts_the_smaller_shape_on_top(form):
    door = NESTED == "door"
    coded = coco_mask.encode(np.asfortranarray(door, np.uint8))["counts"].decode()
    counts = dict(list=runs(door.T), string=coded).get(form)
    photos()
    coco((7, dict(size=[HEIGHT, WIDTH], counts=counts) if counts else flat(SMALL)), (3, flat(BIG)))
    data, labels = read()
    assert map_classes(data.scan).classes == ["background", "wall", "door"]
    assert (labels["a"] == NESTED).all() and (labels["b"] == "background").all()


@pytest.mark.parametrize("seed", range(20))
def test_coco_shapes_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    rings = [rng.uniform(-5, 55, 2 * rng.integers(3, 9)).round(2).tolist() for _ in range(2)]
    wanted = coco_mask.merge(coco_mask.frPyObjects(rings, HEIGHT, WIDTH))
    photos()
    coco((3, dict(wanted, counts=wanted["counts"].decode()) if seed % 2 else rings))
    assert ((read()[1]["a"] == "wall") == coco_mask.decode(wanted)).all()


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        (dict(size=[HEIGHT, WIDTH], counts=[5, 5]), "do not fill"),
        (dict(size=[HEIGHT, WIDTH], counts="55"), "do not fill"),
        (dict(size=[HEIGHT, WIDTH], counts="~~"), "not in COCO's code"),
        (dict(size=[10**6, 10**6], counts=[10**12]), "do not fill"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ([[0, 0, 1, 1, 2]], "pairs of numbers"),
        ([[1.0] * 200_002], "limit of 100000 vertices"),
        ([], "boxes alone are not masks"),
    ],
)
def test_bad_coco_shapes_name_their_file(segmentation, message):
    photos()
    coco((3, segmentation))
    with pytest.raises(InputError, match=f"labels.json.*{message}"):
        read()


def test_a_box_among_outlines_is_void_and_an_unlabelled_split_is_left_out():
    for split in ("train", "valid", "test"):
        photos(f"data/{split}", [f"{split}0", f"{split}1"])
        shapes = [] if split == "test" else [(7, flat(SMALL)), (3, [])]
        coco(*shapes, path=f"data/{split}/_annotations.coco.json", names=[f"{split}0", f"{split}1"])
    data, labels = read()
    assert (labels["train0"] == expected(("void", (30, 20, 50, 40)), ("door", SMALL))).all()
    assert len(labels) == 4 and "2 image(s) are left out, since they have no" in str(data.summary())


@pytest.mark.parametrize("name", ["../outside", "{}/outside"])
def test_an_annotation_cannot_reach_outside_its_folder(name):
    photos(".", ["outside"])
    photos("data", "b")
    coco((3, flat(BIG)), names=[name.format(Path.cwd())])
    with pytest.raises(InputError, match="outside.jpg' is not in the data"):
        read()


@pytest.mark.parametrize(
    ("given", "classes", "door"),
    [
        (["door", "wall"], ["background", "door", "wall"], "door"),
        (["bg", "door", "wall"], ["bg", "door", "wall"], "door"),
        (["wall"], ["background", "wall"], "background"),
        (["Wand", "Tür"], ["background", "Wand", "Tür"], "Tür"),
    ],
)
def test_classes_override_an_exports_names(given, classes, door):
    photos()
    coco((7, flat(SMALL)), (3, flat(BIG)))
    data, labels = read(classes=given)
    assert map_classes(data.scan).classes == classes and labels["a"][10, 12] == door


def yolo_line(index, box):
    return f"{index} " + " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in ring(*box))


@pytest.mark.parametrize("names", ["names: [wall, door]", "names:\n  1: door\n  0: wall"])
def test_yolo(names):
    photos("data/first/images", "ab")
    photos("data/second/images", "c")
    photos("data/test/images", "d")
    write(
        "data/data.yaml", f"path: /gone\ntrain: ../first/images\nval: /old/second/images\n{names}"
    )
    write("data/first/labels/a.txt", f"{yolo_line(1, SMALL)}\r\n\r\n{yolo_line(0, BIG)}\r\n")
    write("data/second/labels/c.txt", yolo_line(0, BIG))
    data, labels = read()
    assert (labels["a"] == NESTED).all() and (labels["b"] == "background").all()
    assert [[f.sample.name[-1] for f in part] for part in data.splits.values()] == [
        ["a", "b"],
        ["c"],
        [],
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .5 .5 .2 .2", "boxes alone"),
        ("4 0 0 1 0 1 1", "line 1.*no class 4"),
        ("0 0 0 30 0 30 30", "from 0 to 1"),
    ],
)
def test_bad_yolo(line, message):
    photos("data/images")
    write("data/data.yaml", "names: [no]")
    write("data/labels/a.txt", line)
    with pytest.raises(InputError, match=message):
        read()


def png_text(covered):
    stream = io.BytesIO()
    Image.fromarray(covered).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


@pytest.mark.parametrize("seed", range(10))
def test_labelme_draws_in_order_as_pillow_does(seed):
    rng, canvas = np.random.default_rng(seed), Image.new("L", (WIDTH, HEIGHT))
    corners, patch = rng.uniform(0, 50, (5, 2)).round(1), rng.random((6, 9)) > 0.5
    (x, y), radius = corners[0], float(np.linalg.norm(corners[1] - corners[0]))
    pen = ImageDraw.Draw(canvas)
    pen.rectangle(SMALL, 1, 1)
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), 2, 2)
    pen.polygon(corners.ravel().tolist(), 3, 3)
    canvas.paste(1, (3, 2), Image.fromarray(patch))
    shapes = [
        dict(label="a", shape_type="rectangle", points=[SMALL[2:], SMALL[:2]]),
        dict(label="b", shape_type="circle", points=corners[:2].tolist()),
        dict(label="__ignore__", points=corners.tolist()),
        dict(label="a", shape_type="mask", points=[[3, 2], [11, 7]], mask=png_text(patch)),
        dict(label="c", shape_type="line", points=[[0, 0], [9, 9]]),
    ]
    photos(names="a")
    write("data/a.json", dict(shapes=shapes, imagePath="C:\\old\\a.jpg"))
    write("data/b.json", dict(shapes=[], imagePath="gone.png", imageData=png_text(noise())))
    labels = read()[1]
    wanted = np.array(["background", "a", "b", "void"])[np.asarray(canvas)]
    assert (labels["a"] != wanted).mean() < 0.002 and labels["b"].shape == (12, 16)


def cvat(*shapes):
    photos("data/images")
    labels = "<label><name>wall</name></label><label><name>door</name></label>"
    meta = f"<meta><job><labels>{labels}</labels></job></meta>"
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    images = f'<image name="a.jpg" {size}>{"".join(shapes)}</image><image name="b.jpg" {size}/>'
    write(
        "data/annotations.xml",
        f"<annotations>{meta}{images}</annotations>",
    )


WALL = '<polygon label="wall" points="5,4;45,4;45,36;5,36" z_order="{}"/>'


def test_cvat_follows_z_order():
    covered = noise(8, 10)[..., 0] > 128
    rle = str(runs(covered))[1:-1]
    door = f'<mask label="door" rle="{rle}" left="10" top="8" width="10" height="8"/>'
    cvat(door, WALL.format(0))
    wanted = expected(("wall", BIG))
    wanted[8:16, 10:20][covered] = "door"
    assert (read()[1]["a"] == wanted).all()
    cvat(WALL.format(1), door)
    assert (read()[1]["a"] == expected(("wall", BIG))).all()


def test_cvat_turns_boxes_and_ellipses_clockwise():
    cvat('<ellipse label="wall" cx="25" cy="20" rx="15" ry="3" rotation="45"/>')
    labels = read()[1]["a"]
    assert labels[28, 33] == "wall" != labels[12, 33] and (labels == "wall").sum() == pytest.approx(
        141, abs=6
    )
    cvat('<box label="wall" xtl="1" ytl="1" xbr="9" ybr="9"/>')
    with pytest.raises(InputError, match="boxes alone"):
        read()


def test_xml_entities_are_refused():
    photos()
    write("data/a.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "secret">]><annotations>&x;</annotations>')
    with pytest.raises(InputError, match="a.xml defines XML entities"):
        read()


def brush(covered):
    values = np.repeat(255 * covered.ravel(), 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += f"0{0:02b}{1:03b}" + f"{values[0]:08b}" * 2  # two literal values
    for part in np.split(values[2:], np.flatnonzero(np.diff(values[2:])) + 1):
        bits += f"1{3:02b}{len(part) - 1:016b}{part[0]:08b}"
    bits += "0" * (-len(bits) % 8)
    return list(int(bits, 2).to_bytes(len(bits) // 8, "big"))


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio(minimal):
    size = dict(original_width=WIDTH, original_height=HEIGHT)
    values = [
        dict(format="rle", rle=brush(NESTED == "door"), brushlabels=["door"]),
        dict(
            points=[[100 * x / WIDTH, 100 * y / HEIGHT] for x, y in ring(*BIG)],
            polygonlabels=["wall"],
        ),
    ]
    tasks = []
    for address in ("/data/upload/3/0a1b2c3d-a.jpg", "/data/local-files/?d=set/b%20c.jpg"):
        done = dict(result=[dict(value=value, **size) for value in values])
        task = dict(
            data=dict(image=address), annotations=[done, dict(result=[], was_cancelled=True)]
        )
        tasks.append(dict(image=address, tag=[{**v, **size} for v in values]) if minimal else task)
    photos("data/images", ["a", "b c", "todo"])
    write("data/project.json", [*tasks, dict(data=dict(image="todo.jpg"), annotations=[])])
    labels = read()[1]
    assert list(labels) == ["a", "b c"] and all((own == NESTED).all() for own in labels.values())


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{0}/x{1}_image.jpg", "{0}/x{1}_label.png"),
        ("leftImg8bit/{0}/city/x_{1}_leftImg8bit.png", "gtFine/{0}/city/x_{1}_gtFine_labelIds.png"),
        ("{0}/seq{1}/images/0.jpg", "{0}/seq{1}/masks/0.png"),
        ("{0}_images/img_{1}.jpg", "{0}_masks/mask_{1}.png"),
        ("{0}/{0}_000{1}.jpg", "{0}annot/{0}_000{1}.png"),
        ("export/{0}/x{1}.jpg", "export/{0}/x{1}.png"),
        ("{0}/x{1}.png", "{0}_labels/x{1}_L.png"),
    ],
)
def test_plain_folders(image, mask):
    wanted = {}
    for seed, (split, index) in enumerate([("train", 0), ("train", 1), ("train", 2), ("val", 0)]):
        pixels, labels = blocks(seed)
        wanted[str(save(Path("data", image.format(split, index)), pixels))] = split, labels
        path = save(Path("data", mask.format(split, index)), labels)
        if "gtFine" in mask:
            for other in ("color", "instanceIds"):
                save(str(path).replace("labelIds", other), pixels)
    save(Path("data", image.format("test", 0)), noise())
    data = scanned("data")
    assert map_classes(data.scan).classes == ["0", "1", "2"] and "named by their values" in str(
        data.summary()
    )
    assert len(data.scan.samples) == 4 and len(data.left_out) == 1
    for item in data.scan.samples:
        split, labels = wanted[item.sample.image]
        assert (
            item.sample.split == split
            and (item.sample.label.read((), "auto").codes == labels).all()
        )


def pairs(count=3, mask=lambda labels: labels, suffix="png", **options):
    for seed in range(count):
        image, labels = blocks(seed)
        save(f"data/images/{seed}.png", image)
        save(f"data/masks/{seed}.{suffix}", mask(labels), **options)
    return blocks(0)[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffsky\r\n road \r\n\r\ncar 2\r\n"),
        ("labels.txt", "__ignore__\nsky\nroad\ncar 2"),
        ("classes.txt", "0 sky\n1: road\n2,car 2"),
        ("classes.txt", "sky, road, car 2"),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, road\n2, car 2"),
        ("_classes.csv", 'Pixel Value;Class\n0;"sky"\n1;road\n2;car 2\n;\n'),
    ],
)
def test_class_lists(name, text):
    labels = pairs()
    write(f"data/{name}", text)
    assert (read()[1]["0"] == np.array(["sky", "road", "car 2"])[labels]).all()


def test_cvat_masks_go_by_their_colours():
    labels = pairs(
        mask=lambda labels: np.array([[0, 0, 0], [9, 8, 7], [1, 2, 3]], np.uint8)[labels]
    )
    os.rename("data/images", "data/JPEGImages")
    os.rename("data/masks", "data/SegmentationClass")
    save("data/SegmentationObject/0.png", noise())
    write(
        "data/labelmap.txt",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nb:1,2,3::\na:9,8,7::",
    )
    assert (read()[1]["0"] == np.array(["background", "a", "b"])[labels]).all()


def test_two_classes_survive_jpeg_and_three_do_not():
    labels = pairs(mask=lambda labels: np.uint8(255) * (labels > 0), suffix="jpg", quality=70)
    assert (read(classes=["a", "b"])[1]["0"] == np.array(["a", "b", "b"])[labels]).all()
    for step in (1, 127):
        pairs(mask=lambda labels, step=step: labels * step, suffix="jpg")
        with pytest.raises(InputError, match="0.jpg: lossy"):
            read()


def test_many_unmatched_on_both_sides_is_an_error_in_a_few_lines():
    pairs(40)
    for seed in range(30):
        os.rename(f"data/masks/{seed}.png", f"data/masks/{seed + 100}.png")
    with pytest.raises(InputError, match="30 problem") as refusal:
        read()
    assert len(str(refusal.value).splitlines()) == 3


def test_a_mask_for_each_class_is_not_half_read():
    for seed in range(3):
        save(f"data/images/x{seed}.png", blocks(seed)[0])
        for name in ("cat", "dog")[: 1 + seed % 2]:
            save(f"data/masks/x{seed}_{name}.png", blocks(seed)[1])
    with pytest.raises(InputError, match="--mask-suffix"):
        read()
    assert len(read(mask_suffix="_cat")[1]) == 3


def test_nothing_is_skipped_in_silence(monkeypatch, capsys):
    pairs()
    write("data/images/scan.dcm", "")
    save("data/images/hidden/x.png", noise())
    real = os.scandir

    def raise_problems(path):
        if str(path).endswith("hidden"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", raise_problems)
    assert cli("check data") == 1
    said = capsys.readouterr().out
    assert "scan.dcm" in said and "hidden: it cannot be listed" in said


def test_a_zip_reads_like_its_folder_and_is_left_alone():
    photos()
    coco((7, flat(SMALL)), (3, flat(BIG)))
    with zipfile.ZipFile("export.zip", "w") as archive:
        for path in Path("data").iterdir():
            archive.write(path, f"my export/{path.name}")
        archive.writestr("__MACOSX/._a.jpg", "fork")
    assert (read("export.zip")[1]["a"] == NESTED).all()
    assert sorted(os.listdir()) == ["data", "export.zip"]


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "a/../../escaped", "C:\\escaped"])
def test_a_zip_cannot_write_outside_its_folder(name):
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "x")
    with pytest.raises(InputError, match="points outside"):
        read("bad.zip")


def test_limits(monkeypatch):
    monkeypatch.setattr(zips, "SMALL_BYTES", 1000)
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(10**6))
    with pytest.raises(InputError, match="200 times"):
        read("bomb.zip")
    photos()
    write("data/huge.json", "")
    os.truncate("data/huge.json", folder.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match="huge.json: it is larger than the limit"):
        read()


def test_labelme_equals_its_own_masks():
    root = real_data("exports/labelme")
    names = np.array([*(root / "labels.txt").read_text().splitlines()[1:], *["void"] * 235])
    names[0] = "background"
    for name, labels in read(root / "photos")[1].items():
        expected = names[np.asarray(Image.open(root / "expected" / f"{name}.png"))]
        assert (labels != expected).sum() <= 1  # today's Pillow, used as LabelMe does, differs too


def test_coco_equals_its_panoptic_pngs():
    root = real_data("exports/coco_rle")
    panoptic, labels = json.loads((root / "panoptic_examples.json").read_text()), read(root)[1]
    names = {category["id"]: category["name"] for category in panoptic["categories"]}
    for entry in panoptic["annotations"]:
        ids = np.asarray(Image.open(root / "panoptic_examples" / entry["file_name"])) @ [
            1,
            256,
            65536,
        ]
        wanted = np.full(ids.shape, "background", object)
        for segment in entry["segments_info"]:
            wanted[ids == segment["id"]] = names[segment["category_id"]]
        assert (labels[Path(entry["file_name"]).stem] == wanted).all()
