from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image
from support import blocks, cli, save


def write_video(path, milliseconds, codec="h264", rate=25):
    with av.open(path, "w") as video:
        track = video.add_stream(codec, rate)
        track.width = track.height = 56
        track.pix_fmt = "yuv420p"
        track.codec_context.time_base = Fraction(1, 1000)
        for number, time in enumerate(milliseconds):
            frame = av.VideoFrame.from_ndarray(blocks(number)[0], "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            video.mux(track.encode(frame))
        video.mux(track.encode())


def test_a_variable_rate_keeps_its_times_in_a_codec_that_browsers_play(trained):
    times = [0, 4, 8, 500, 3000]
    write_video("clip.mkv", times)
    assert cli("predict", trained.work_dir, "clip.mkv", "--out", "out") == 0
    with av.open("out/overlays/clip.mp4") as video:
        assert [round(1000 * frame.time) for frame in video.decode(video=0)] == times
        assert video.streams.video[0].codec_context.name == "h264"
    assert Path("out/results.csv").read_text().count("clip.mkv/") == 5


def test_a_video_that_is_cut_short_is_named(trained, capsys):
    write_video("clip.mkv", range(0, 8000, 200), "mpeg4")
    content = Path("clip.mkv").read_bytes()
    Path("clip.mkv").write_bytes(content[: len(content) // 3])
    assert cli("predict", trained.work_dir, "clip.mkv", "--out", "out") == 1
    done = len(list(Path("out/masks/clip").iterdir()))
    assert 0 < done < 40 and f"ends after {done} frames" in capsys.readouterr().err


def test_a_videos_masks_do_not_collide_with_a_folder_of_its_name(trained):
    save("in/clip/000000.png", blocks(0, 40)[0])
    write_video("in/clip.mp4", [0, 40])
    assert cli("predict", trained.work_dir, "in", "--out", "out") == 0
    masks = [Image.open(f"out/masks/{folder}/000000.png") for folder in ("clip", "clip.mp4")]
    assert [np.shape(mask) for mask in masks] == [(40, 40), (56, 56)]


def test_every_nth_frame_keeps_its_number_and_its_time(trained):
    write_video("clip.mkv", range(0, 700, 100))
    assert cli("predict", trained.work_dir, "clip.mkv", "--out", "out", "--every", 3) == 0
    assert sorted(int(path.stem) for path in Path("out/masks/clip").iterdir()) == [0, 3, 6]
    with av.open("out/overlays/clip.mp4") as video:
        assert [round(1000 * frame.time) for frame in video.decode(video=0)] == [0, 300, 600]
