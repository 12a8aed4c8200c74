"""Frames in time order: stale sensors, videos, and files that are named by their time."""

import csv
import signal
import weakref
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch

from mmseg_ecolaf.apis import SensorInferencer
from mmseg_ecolaf.errors import InputError
from mmseg_ecolaf.failures import Failure, FailureContext
from mmseg_ecolaf.io.decode import decode
from mmseg_ecolaf.io.timing import Timeline, are_times, in_time_order
from mmseg_ecolaf.io.video import Video
from mmseg_ecolaf.sensors import Modality
from mmseg_ecolaf.sensors.staleness import StaleWatch

from helpers import build_dataset, ecolaf, real_data, refusal, save


def scene(step, channels, speed=3):
    """Waves that drift sideways, with a sensor's noise."""
    rows, columns = np.indices((40, 56))
    wave = 128 + 80 * np.sin((columns + speed * step) / 9) * np.cos(rows / 7)
    noise = np.random.default_rng([step, channels]).normal(0, 3, (40, 56, channels))
    return (wave[..., None] + noise).astype(np.uint8)


def flagged(frames):
    watch = StaleWatch()
    planes = ({n: x.transpose(2, 0, 1).copy() for n, x in own.items()} for own in frames)
    return [(step, name) for step, pixels in enumerate(planes) for name in watch(pixels)]


@pytest.mark.parametrize("frozen", ["rgb", "depth"])
def test_a_frozen_kinect_sensor_is_flagged_and_trusted_again_within_two_frames(frozen):
    root = real_data("tum_video")
    video = {s: [decode(p).pixels for p in sorted((root / s).iterdir())] for s in ("rgb", "depth")}
    video[frozen][40:60] = [video[frozen][39]] * 20
    frames = [dict(zip(video, pair, strict=True)) for pair in zip(*video.values(), strict=True)]
    assert flagged(frames) == [(step, frozen) for step in range(41, 60)]


def test_a_still_scene_a_slower_sensor_and_a_blank_one_raise_nothing():
    # Even beside a sensor so free of noise that it repeats itself exactly.
    assert flagged(dict(rgb=scene(t, 3, speed=0), depth=scene(0, 1)) for t in range(30)) == []
    assert flagged(dict(rgb=scene(t, 3), depth=scene(t // 2 * 2, 1)) for t in range(30)) == []
    assert flagged(dict(rgb=scene(t, 3), event=0 * scene(0, 1)) for t in range(30)) == []


def test_slow_motion_adds_up_until_the_frozen_sensor_is_found():
    found = flagged(dict(rgb=scene(t, 3, speed=0.05), depth=scene(0, 1)) for t in range(30))
    assert found[-1] == (29, "depth") and 3 < found[0][0] < 15


def test_a_stream_leaves_a_stale_or_dropped_sensor_out_and_keeps_no_frames(robust):
    inferencer, seen = SensorInferencer(robust.checkpoint), []

    def camera():
        for step in range(8):
            sample = dict(rgb=scene(min(step, 2), 3), depth=scene(step, 1))
            seen.append(weakref.ref(sample["depth"]))
            yield {6: dict(sample, rgb=None), 7: {}}.get(step, sample)

    *results, nothing = inferencer.stream(camera())
    stale = [bool(result["sensors"]["rgb"]["stale"]) for result in results[:6]]
    assert stale == [False] * 4 + [True] * 2 and not results[5]["sensors"]["rgb"]["health"].any()
    for step in (5, 6):
        alone = inferencer(dict(depth=scene(step, 1)))
        np.testing.assert_array_equal(results[step]["probabilities"], alone["probabilities"])
    assert nothing is None and not any(frame() is not None for frame in seen)


@pytest.mark.parametrize("seed", range(4))
def test_pairing_finds_the_nearest_frame_in_time(seed):
    times, asked = (np.sort(np.random.default_rng([seed, n]).random(n)) for n in (30, 25))
    timeline = Timeline(((time, str(index)) for index, time in enumerate(times)), 0.02)
    gaps = np.abs(asked[:, None] - times)
    expected = [str(row.argmin()) if row.min() <= 0.02 else None for row in gaps]
    assert [timeline.nearest(time) for time in asked] == expected
    timeline.finish()
    assert timeline.skipped == 30 - len(set(expected) - {None})


def write_video(path, frames, rate=25, codec="ffv1"):
    form = {3: "rgb24", 1: "gray16le" if frames[0].dtype == np.uint16 else "gray"}[
        frames[0].shape[2]
    ]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, width=56, height=40)
        stream.pix_fmt = "yuv420p" if codec != "ffv1" else form.replace("rgb24", "bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.squeeze(), format=form)))
        container.mux(stream.encode())
    return Path(path)


def table():
    return list(csv.DictReader(Path("out/health.csv").read_text().splitlines()))


def test_a_lossless_video_keeps_every_bit():
    for frames in ([scene(0, 3), scene(1, 3)], [scene(0, 1).astype(np.uint16) * 200]):
        video = Video(write_video("a.mkv", frames))
        np.testing.assert_array_equal([x for _, x in video], [x.squeeze() for x in frames])
        assert not video.problem


def test_a_cameras_raw_stream_is_timed_by_its_rate():
    raw = write_video("a.h264", [scene(t, 3) for t in range(4)], codec="libx264")
    times = [time for time, _ in Video(raw.rename("a.mp4"))]
    assert times == pytest.approx([0, 0.04, 0.08, 0.12])


def test_videos_give_labels_an_overlay_and_each_sensors_state(robust, capsys):
    write_video("rgb.mp4", [scene(min(t, 4), 3) for t in range(12)], codec="libx264")
    write_video("depth.mkv", [scene(t, 1) for t in range(10)])
    ecolaf(
        "predict", robust.checkpoint, "--input", "rgb=rgb.mp4", "depth=depth.mkv", "--out", "out"
    )
    rows = table()
    assert [row["rgb_state"] for row in rows][:10] == ["live"] * 6 + ["stale"] * 4
    assert [row["depth_state"] for row in rows] == ["live"] * 10 + ["absent"] * 2
    assert float(rows[-1]["seconds"]) == 11 / 25 and len(list(Path("out").glob("*.png"))) == 12
    assert [round(time * 25, 1) for time, _ in Video(Path("out/overlay.mp4"))] == [*range(12)]
    printed = capsys.readouterr().out
    assert "2 frames, from '000010' on, have no partner" in printed and "has 10 frames" in printed


@pytest.mark.parametrize("name", ["cut.mkv", "cut.avi"])
def test_a_truncated_video_is_named_and_the_results_so_far_are_kept(robust, name):
    video = write_video(name, [scene(t, 3) for t in range(20)])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    command = (
        "predict",
        robust.checkpoint,
        "--input",
        f"rgb={name}",
        "--out",
        "out",
        "--no-panels",
    )
    assert f"{name} is truncated" in refusal(*command)
    assert 5 < len(table()) == len(list(Video(Path("out/overlay.mp4")))) < 15


def test_folders_and_datasets_pair_by_time(robust, capsys):
    for step in range(4):
        save(f"rgb/{9.9 + step / 10:.6f}.png", scene(step, 3))
        save(f"labels/{9.9 + step / 10:.6f}.png", np.zeros((40, 56), np.uint8))
        save(f"depth/{9.912 + step / 10 + 0.03 * (step == 2):.6f}.png", scene(step, 1))
    ecolaf("predict", robust.checkpoint, "--input", "rgb=rgb", "depth=depth", "--out", "out")
    assert [row["depth_state"] for row in table()] == ["live", "live", "absent", "live"]
    assert "from 10.142 s on, were not used" in capsys.readouterr().out
    sensors = [dict(name="rgb", channels=3), dict(name="depth", channels=1)]
    with pytest.raises(InputError, match=r"'10\.100000' has no 'depth' file.*0\.02 s"):
        build_dataset(".", sensors, pair_within=0.02)
    paired = build_dataset(".", sensors, pair_within=0.05)
    assert paired.get_data_info(1)["sensor_inputs"]["depth"] == ["depth/10.142000.png"]


def failed(text, frame, other=None):
    context = FailureContext(Modality("s", len(frame), mean=(0.5,), std=(0.25,)), "seed", other)
    return Failure.parse(text).apply(frame, context)


def test_device_failures_have_their_stated_strength():
    frame = torch.tensor(cv2.resize(scene(0, 1), (240, 192)) / 255, dtype=torch.float32)[None]
    holes = (failed("holes", frame) == -2)[0]
    assert holes.float().mean() == pytest.approx(0.3, abs=0.001)
    assert (holes[1:] != holes[:-1]).float().mean() < 0.05  # in blobs, not in single pixels
    assert (failed("lost_packets:0.25", frame) == -2).all(2).float().mean() == 0.25
    stripes = failed("fixed_pattern", frame) - frame
    assert stripes.std(1).max() < 1e-6 and stripes.std() == pytest.approx(0.5, abs=0.07)
    torch.testing.assert_close(failed("rotated:180", frame), frame.flip(1, 2), atol=1e-4, rtol=0)
    doubled = torch.nn.functional.interpolate(frame[None], scale_factor=2, mode="bilinear")
    torch.testing.assert_close(failed("zoomed:1", frame), doubled[0, :, 96:-96, 120:-120])
    assert (failed("torn", frame, 0 * frame) == 0).all(2)[0].tolist() == [False] * 96 + [True] * 96
    assert [Failure.parse(t).other_index(7, 20) for t in ("lagging", "torn", "frozen")] == [
        4,
        6,
        17,
    ]


def test_a_camera_that_sends_each_frame_three_or_four_times_is_live_until_it_freezes():
    steps = [min(t, 60) * 9 // 30 * 3 for t in range(80)]
    found = flagged(dict(rgb=scene(t, 3), heat=scene(step, 1)) for t, step in enumerate(steps))
    assert [t for t, _ in found if t > 4] == [*range(64, 80)]


def test_a_small_thing_that_moves_before_a_fixed_camera_keeps_it_live():
    def held(step):
        """As a codec gives it: all that is still repeats exactly."""
        picture = cv2.resize(scene(0, 3), (320, 240))
        picture[100:120, step : step + 8] = 250
        return picture

    assert flagged(dict(rgb=held(t), heat=scene(t, 1)) for t in range(20)) == []


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_deep_grey_video_keeps_its_values_or_fills_the_range_of_a_picture(bits):
    values = scene(0, 1)[..., 0].astype("<u2") << (bits - 8)
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=56, height=40, pix_fmt=f"gray{bits}le")
        frame = av.VideoFrame(56, 40, f"gray{bits}le")
        padding = frame.planes[0].line_size // 2 - 56
        frame.planes[0].update(np.pad(values, ((0, 0), (0, padding))).tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    (_, raw), (_, picture) = (next(iter(Video(Path("a.mkv"), raw))) for raw in (True, False))
    np.testing.assert_array_equal(raw, values)
    np.testing.assert_allclose(picture / 256, scene(0, 1)[..., 0], atol=0.5)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
def test_a_video_with_sound_gaps_and_a_late_start_is_whole_until_it_is_cut(name):
    options = dict(movflags="faststart") if name.endswith("mp4") else {}
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream("mpeg4", 25, width=56, height=40)
        audio = container.add_stream("aac", 8000, layout="mono")
        for step in range(50, 110):
            frame = av.VideoFrame.from_ndarray(scene(step, 3), format="rgb24")
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 320), "f4"), "fltp", "mono")
            frame.pts, sound.pts, sound.sample_rate = step, 320 * step, 8000
            container.mux([*(stream.encode(frame) if step % 3 else ()), *audio.encode(sound)])
        container.mux([*stream.encode(), *audio.encode()])
    video = Video(path := Path(name))
    assert len(list(video)) == 40 and not video.problem
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert 0 < len(list(video := Video(path))) < 40 and "truncated" in video.problem


@pytest.mark.parametrize(
    "stem",
    [
        "1403636579.763", "1403636579763", "1403636579763000", "1403636579763000000",
        "cam0_1403636579_763000000", "frame_000012_1403636579.763_rgb",
    ],
)  # fmt: skip
def test_unix_time_is_read_in_any_unit_and_after_a_prefix(stem):
    assert in_time_order({stem: "a.png"})[0][0] == pytest.approx(1403636579.763, abs=1e-6)


def test_numbers_that_are_no_times_are_not_taken_for_them(paper):
    assert not any(map(are_times, (["2.1", "2.10"], ["0001"], ["20240101120000"], ["v1.2.300"])))
    with pytest.raises(InputError, match="leading zeros"):
        in_time_order({"1403636579.5000": "a", "1403636579.900000000": "b"})
    for step in range(3):
        for folder, name in (("rgb", step), ("depth", step), ("late", 33 * step + 5)):
            save(f"{folder}/{name}.png", scene(step, 1))
    command = (
        "predict",
        paper.checkpoint,
        "--out",
        "out",
        "--pair-within",
        0.02,
        "--input",
        "rgb=rgb",
    )
    assert "is not named by a time" in refusal(*command, "depth=late")
    ecolaf(*command, "depth=depth")
    assert [(row["seconds"], row["depth_state"]) for row in table()] == [("", "live")] * 3


def test_an_output_folder_holds_one_recording(paper):
    command = ("predict", paper.checkpoint, "--no-panels", "--out", "out", "--input")
    for name, count in (("a.mkv", 6), ("b.mkv", 2)):
        write_video(name, [scene(t, 3) for t in range(count)])
    ecolaf(*command, "rgb=a.mkv")
    for other in ("b.mkv", paper.data / "rgb", paper.data / "rgb/test0.png"):
        assert "earlier results of" in refusal(*command, f"rgb={other}")
    Path("b.mkv").replace("a.mkv")
    ecolaf(*command, "rgb=a.mkv")
    assert len(list(Path("out").glob("*.png"))) == len(table()) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_table_and_the_overlay(paper, monkeypatch, capsys, number):
    write_video("a.mkv", [scene(t, 3) for t in range(9)])
    run = SensorInferencer.run

    def interrupted(self, loaded, wanted):
        if loaded.name == "000004":
            signal.raise_signal(number)
        return run(self, loaded, wanted)

    monkeypatch.setattr(SensorInferencer, "run", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    with pytest.raises(SystemExit, match="130"):
        ecolaf("predict", paper.checkpoint, "--input", "rgb=a.mkv", "--out", "out")
    assert len(table()) == len(list(Video(Path("out/overlay.mp4")))) == 4
    assert "Interrupted" in capsys.readouterr().err


def test_predict_ends_with_the_frames_that_raised_alarms(rig, capsys):
    for name in ("rgb", "nir"):
        for step in range(6):
            frame = decode(rig.data / name / f"test{step}.png").pixels
            save(f"{name}/={step}.png", frame * (name == "rgb" or step in (0, 3, 5)))
    ecolaf("predict", rig.checkpoint, "--input", "rgb=rgb", "nir=nir", "--out", "out")
    assert "Alarm: nir damaged in 3 of 6 frames (=1 to =2, =4)" in capsys.readouterr().out
    assert [row["frame"] for row in table() if row["alarms"] == "nir damaged"] == [
        "'=1",
        "'=2",
        "'=4",
    ]
