"""Tracks, lines and zones, through `darter track`, `darter run` and Python."""

import json
import time

import numpy as np
import pytest
from camera_kit import Service, TcpCamera
from media_kit import colour_model, moving_clip
from PIL import Image
from vision_support import STREET, constant_model, installed


def person(x, y, score=0.9, label="person"):
    """One who stands at that point."""
    return {"id": int(label != "person"), "label": label, "score": score, "box": [x - 20, y - 100, x + 20, y]}


def as_lines(frames, fps=10, source="door"):
    rows = [
        {"source": source, "frame": n, "time": n / fps, "width": 800, "height": 600, "detections": found}
        for n, found in enumerate(frames)
    ]
    return [json.dumps(row) + "\n" for row in rows]


def track(darter, lines, *flags):
    return darter.lines("track", *flags, input="".join(lines).encode())


def ids(results):
    return [[found.get("track") for found in result["detections"]] for result in results]


def events(results):
    return [event for result in results for event in result["events"]]


@pytest.mark.parametrize("fps", [3, 10, 60])
@pytest.mark.parametrize("score", [0.3, 0.95])
def test_two_who_pass_each_other_keep_their_ids(darter, fps, score):
    times = np.arange(5 * fps) / fps
    frames = [[person(100 + 90 * t, 300, score), person(600 - 90 * t, 310, score)] for t in times]
    assert ids(track(darter, as_lines(frames, fps))) == [[1, 2]] * len(frames)


def test_a_track_outlasts_occlusion_weak_scores_and_another_label(darter):
    frames = [[person(100 + 8 * n, 300)] for n in range(60)]
    frames[15:23] = [[]] * 8
    for n in range(30, 40):
        frames[n][0]["score"] = 0.3
    frames[45] = [person(100 + 8 * 45, 300, label="dog")]
    results = track(darter, as_lines(frames), "--line", "door=450,0,450,600")
    assert {found for frame in ids(results) for found in frame} == {1}
    assert [event["label"] for event in events(results)] == ["person"]


def test_a_track_follows_a_sharp_turn(darter):
    path = [*range(100, 500, 7), *range(492, 100, -7)]
    frames = [[person(x, 300) | {"box": [x, 260, x + 40, 300]}] for x in path]
    assert ids(track(darter, as_lines(frames, 25))) == [[1]] * len(path)


def test_one_who_stops_while_hidden_is_found_again(darter):
    frames = [[person(100 + 12 * n, 300)] for n in range(20)] + [[]] * 12 + [[person(330, 300)]] * 3
    assert ids(track(darter, as_lines(frames)))[-1] == [1]


def test_a_middling_score_starts_a_track_only_if_it_lasts(darter):
    frames = [[person(100, 300), person(400, 300, 0.6)] for _ in range(5)]
    frames[2].append(person(700, 300, 0.6))
    assert ids(track(darter, as_lines(frames))) == [[1, None], [1, 2], [1, 2, None], [1, 2], [1, 2]]


def test_a_dense_crowd_keeps_its_ids_and_a_box_without_area_has_none(darter):
    random = np.random.default_rng(0)
    feet = np.mgrid[100:400:12, 200:500:25].reshape(2, -1).T
    flat = person(0, 0) | {"box": [10, 0, 90, 0]}
    frames = [[person(*(spot + n + random.normal(0, 1, 2))) for spot in feet] + [flat] for n in range(20)]
    assert ids(track(darter, as_lines(frames))) == [[*range(1, 301), None]] * 20


def test_a_walk_just_inside_a_zone_counts_and_jitter_on_its_edge_does_not(darter):
    frames = [[person(100 + 10 * n, 405), person(600, 400 + 7 * (-1) ** n)] for n in range(40)]
    results = track(darter, as_lines(frames), "--zone", "kerb=0,400,800,400,800,600,0,600")
    assert [(event["type"], event["track"]) for event in events(results)] == [("enter", 1)]


def test_a_crossing_counts_at_either_end_of_a_track(darter):
    # The first is confirmed only past the line, and the second is lost just after it.
    frames = [[person(700, 100)] for _ in range(30)]
    for n in range(1, 6):
        frames[n] += [person(385 + 10 * n, 300, 0.68), person(353 + 10 * n, 500)]
    results = track(darter, as_lines(frames), "--line", "door=400,600,400,0")
    assert results[-1]["counts"] == {"door": {"left": 0, "right": 2}}


def test_crossings_have_a_direction_and_jitter_counts_once(darter):
    path = [*range(300, 400, 10), *[397, 403] * 10, *range(400, 500, 10), *range(500, 300, -10)]
    lines = "--line", "down=400,100,400,500", "--line", "short=400,400,400,500"
    results = track(darter, as_lines([[person(x, 300)] for x in path]), *lines)
    assert events(results) == [
        {"type": "cross", "name": "down", "track": 1, "label": "person", "direction": side}
        for side in ("left", "right")
    ]
    assert results[-1]["counts"] == {"down": {"left": 1, "right": 1}, "short": {"left": 0, "right": 0}}


@pytest.mark.parametrize("y", [300, 600])
def test_dwell_time_also_at_the_pictures_edge(darter, y):
    frames = [[person(105 + 10 * n, y)] for n in range(50)]
    results = track(darter, as_lines(frames), "--zone", 'till "1"=200,200,400,200,400,600,200,600')
    entry, leaving = events(results)
    assert (entry["type"], leaving["type"], leaving["name"]) == ("enter", "exit", 'till "1"')
    assert leaving["seconds"] == pytest.approx(2)
    assert [results[n]["counts"]['till "1"']["inside"] for n in (0, 20, 49)] == [0, 1, 0]


def test_a_long_gap_ends_tracks_with_their_exits(darter):
    lines = as_lines([[person(300, 300)]] * 200)
    results = track(darter, lines[:11] + lines[190:], "--zone", "all=0,0,800,0,800,600,0,600")
    found = {(event["type"], event["track"], event.get("seconds")) for event in events(results)}
    assert found == {("enter", 1, None), ("exit", 1, 1), ("enter", 2, None)}


def test_sources_classes_and_other_fields_stay_apart(darter):
    frames = [[person(300, 300) | {"mine": "kept"}, person(500, 300, label="dog")]] * 3
    mixed = [line for pair in zip(as_lines(frames), as_lines(frames, source="yard")) for line in pair]
    results = track(
        darter, ["\ufeff", *(line.replace("\n", "\r\n") for line in mixed)], "--classes", "person"
    )
    assert ids(results) == [[1]] * 6 and results[0]["detections"][0]["mine"] == "kept"


def test_a_line_that_is_cut_short_costs_only_itself(darter):
    first, second, third = as_lines([[person(300, 300)]] * 3)
    done = darter("track", input=(first + second[:50] + "\n" + third).encode(), status=1)
    assert "line 2" in done.stderr and len(done.stdout.splitlines()) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--line", "a=0,0,900,10"], "900,10 of 'a' lies outside the picture of 800x600"),
        (["--zone", "a=0,0,90,90,90,0,0,90"], "crosses itself"),
        (["--zone", "a=0,0,90,90"], "at least three"),
        (["--line", "0,0,9,9"], "is not NAME="),
        (["--line", "a=0,0,9,9", "--zone", "a=0,0,9,9,9,0"], "two lines or zones are named 'a'"),
    ],
)
def test_a_wrong_line_or_zone_is_explained(darter, flags, words):
    assert words in darter("track", *flags, input=as_lines([[]])[0].encode(), status=2).stderr


@pytest.fixture
def detector(tmp_path):
    """Finds a cat with the higher score, and a dog."""
    table = np.zeros((6, 84), np.float32)
    table[:, :2] = np.transpose([[16, 16, 10, 10, 0.9, 0], [44, 40, 10, 10, 0, 0.8]])
    metadata = {"task": "detect", "names": {0: "cat", 1: "dog"}, "imgsz": [64, 64]}
    return constant_model(tmp_path, (64, 64), {"output0": table}, metadata)


def test_classes_are_chosen_before_the_limit(darter, device, detector, tmp_path):
    Image.new("RGB", (64, 64)).save(picture := tmp_path / "a.png")
    for name in ("dog", "1"):
        (line,) = darter.lines("run", detector, picture, "--classes", name, "--top-k", 1, "--device", device)
        assert [found["label"] for found in line["detections"]] == ["dog"]
    assert "no class 'emu'" in darter("run", detector, picture, "--classes", "emu", status=2).stderr


def test_run_and_python_give_what_track_does(darter, detector, tmp_path):
    clip, zone = moving_clip(tmp_path / "clip.mp4", 5, "64x64"), "bed=0,0,30,0,30,30,0,30"
    results = darter.lines("run", detector, clip, "--zone", zone, "--annotate", tmp_path / "drawn.mp4")
    assert results == track(darter, [darter("run", detector, clip).stdout], "--zone", zone)
    assert ids(darter.lines("run", detector, clip, "--track")) == [[1, 2]] * 5
    assert "outside the picture" in darter("run", detector, clip, "--line", "a=0,0,99,9", status=1).stderr
    assert "gives boxes" in darter("run", colour_model(tmp_path), clip, "--track", status=2).stderr

    api = pytest.importorskip("darter", reason="the Python package is not built")
    model = api.Model(detector, classes=["cat"])
    first, *_ = model(clip, zones={"bed": [(0, 0), (30, 0), (30, 30), (0, 30)]})
    assert first.events == [api.Event("enter", "bed", 1, "cat")] and first.counts == {"bed": {"inside": 1}}
    assert [found.track for found in first.detections] == [1]


def test_many_videos_are_tracked_apart_and_each_in_order(darter, device, detector, tmp_path):
    clips = [moving_clip(tmp_path / f"{n}.mp4", 40, "64x64") for n in range(6)]
    results = darter.lines("run", detector, *clips, "--zone", "bed=0,0,30,0,30,30,0,30", "--device", device)
    for clip in clips:
        own = [result for result in results if result["source"] == str(clip)]
        assert [result["frame"] for result in own] == list(range(40))
        assert ids(own) == [[1, 2]] * 40 and len(events(own)) == 1


def hota(darter, data, folder, every):
    trackeval = pytest.importorskip("trackeval")
    lengths = {}
    for sequence in sorted(data.glob("tracking/MOT17-*")):
        info = dict(line.split("=") for line in (sequence / "seqinfo.ini").read_text().split() if "=" in line)
        frames = np.arange(1, int(info["seqLength"]) + 1)[::every]
        found, truth = (np.loadtxt(sequence / f"{name}.txt.xz", delimiter=",") for name in ("det", "gt"))
        boxes = [
            [
                person(0, 0, s) | {"box": [x, y, x + w, y + h]}
                for x, y, w, h, s in found[found[:, 0] == n, 2:7]
            ]
            for n in frames
        ]
        rows = [
            [n + 1, d["track"], *d["box"][:2], *np.subtract(d["box"][2:], d["box"][:2]), 1, -1, -1, -1]
            for n, result in enumerate(track(darter, as_lines(boxes, int(info["frameRate"]) / every)))
            for d in result["detections"]
            if "track" in d
        ]
        truth = truth[np.isin(truth[:, 0], frames)]
        truth[:, 0] = (truth[:, 0] - 1) // every + 1
        for path, table in (
            (f"gt/{sequence.name}/gt/gt.txt", truth),
            (f"darter/data/{sequence.name}.txt", rows),
        ):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(folder / path, table, "%g", ",")
        lengths[sequence.name] = len(frames)
    settings = {"GT_FOLDER": str(folder / "gt"), "TRACKERS_FOLDER": str(folder), "SEQ_INFO": lengths}
    dataset = trackeval.datasets.MotChallenge2DBox(
        settings | {"TRACKERS_TO_EVAL": ["darter"], "SKIP_SPLIT_FOL": True}
    )
    metric = trackeval.metrics.HOTA()
    scores = {
        name: metric.eval_sequence(
            dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("darter", name), "pedestrian")
        )
        for name in lengths
    }
    return 100 * metric.combine_sequences(scores)["HOTA"].mean()


@pytest.mark.parametrize(("every", "least"), [(1, 68), (6, 64)])
def test_hota_on_mot17(darter, data, tmp_path, every, least):
    score = hota(darter, data, tmp_path, every)
    print(f"HOTA {score:.1f}")
    assert score >= least


@pytest.fixture(scope="module")
def street(darter, models):
    return darter("run", models / "yolox_nano.onnx", installed(STREET), "--classes", 0).stdout


@pytest.mark.parametrize("seed", range(6))
def test_counts_on_a_real_street(darter, data, street, seed):
    random = np.random.default_rng(seed)
    lines = [random.uniform((50, 150), (720, 500), (2, 2)) for _ in range(20)]
    corners = [random.uniform((50, 150), (520, 350)) for _ in range(5)]
    flags = [f"--line=l{n}={','.join(map(str, line.flat))}" for n, line in enumerate(lines)]
    flags += [
        f"--zone=z{n}={x},{y},{x + 200},{y},{x + 200},{y + 150},{x},{y + 150}"
        for n, (x, y) in enumerate(corners)
    ]
    results = track(darter, [street], *flags)
    crossings = sum(event["type"] == "cross" for event in events(results))
    seconds = sum(event.get("seconds", 0) for event in events(results))
    # Who is still in a zone at the end has no exit.
    latest = {(e["name"], e["track"]): (e["type"], r["time"]) for r in results for e in r["events"]}
    seconds += sum(results[-1]["time"] - since for kind, since in latest.values() if kind == "enter")

    truth = np.loadtxt(data / "tracking/PETS09-S2L1/gt.txt.xz", delimiter=",")
    truth = truth[truth[:, 6] != 0]
    feet = truth[:, 2:4] + truth[:, 4:6] * (0.5, 1)

    def turn(a, b, c):
        return np.sign((b - a)[..., 0] * (c - a)[..., 1] - (b - a)[..., 1] * (c - a)[..., 0])

    true_crossings = 0
    for path in (feet[truth[:, 1] == who] for who in np.unique(truth[:, 1])):
        p, q = path[:-1], path[1:]
        true_crossings += sum(
            ((turn(a, b, p) != turn(a, b, q)) & (turn(p, q, a) != turn(p, q, b))).sum() for a, b in lines
        )
    true_seconds = results[1]["time"] * sum(
        ((feet > c) & (feet < c + np.array([200, 150]))).all(1).sum() for c in corners
    )
    print(f"{crossings} crossings of {true_crossings}, and {seconds:.0f} s of {true_seconds:.0f}")
    assert crossings == pytest.approx(true_crossings, rel=0.08)
    if seed == 0 and 0.08 < 1 - seconds / true_seconds < 0.12:
        pytest.xfail(
            "most of this time is spent around a sign, behind which the detector loses a man for 6 s"
        )
    assert seconds == pytest.approx(true_seconds, rel=0.08)


def test_embeddings_find_a_track_again_and_keep_two_apart(darter):
    random = np.random.default_rng(0)
    looks = random.normal(size=(2, 32))

    def seen(who, x):
        return person(x, 300) | {
            "then": {"looks": {"embedding": list(looks[who] + random.normal(0, 0.2, 32))}}
        }

    # They meet and each turns back. Then the first is away for three seconds.
    apart = [200 - 10 * n for n in range(21)] + [10 * n for n in range(1, 60)]
    frames = [[seen(0, 400 - step / 2), seen(1, 400 + step / 2)] for step in apart]
    frames[40:70] = [frame[1:] for frame in frames[40:70]]
    assert ids(track(darter, as_lines(frames)))[-1] == [1, 2]
    bare = [[{key: found[key] for key in found if key != "then"} for found in frame] for frame in frames]
    assert ids(track(darter, as_lines(bare)))[-1] != [1, 2]


def test_tracking_again_replaces_the_old_tracks_and_refuses_nonsense(darter):
    lines = as_lines([[{"track": 9} | person(300, 300)]] * 2)
    once = darter("track", "--line", "a=0,0,9,9", input="".join(lines).encode()).stdout
    assert once.count('"track"') == 2 and track(darter, [once]) == track(darter, lines)
    swaps = [
        ("[{", "[7, {"),
        ("[280.0", "[[]"),
        ("[280", "[1, 2"),
        ("0.9", '"x"'),
        ('"time"', '"t"'),
        ("9,", "[" * 99),
    ]
    bad = ["[1]\n", "3\n", *(lines[0].replace(*swap) for swap in swaps if swap[0] in lines[0])]
    done = darter("track", input="".join(bad).encode(), status=1)
    assert done.stdout == "" and done.stderr.count("is no result") == len(bad) >= 7


def test_a_reconnection_ends_tracks_and_live_lines_say_when_and_whose(darter, detector, tmp_path):
    take = moving_clip(tmp_path / "take.ts", 15, "64x64").read_bytes(), 0.5
    with TcpCamera([(*take, "close"), (*take, "silence")]) as camera:
        began = time.time()
        flags = "--zone", "bed=0,0,30,0,30,30,0,30", "--name", "ward"
        with Service(darter.command("run", detector, camera.url, *flags)) as service:
            service.wait_for(lambda: len(events(service.results)) == 3)
            service.stop()
    found = {(event["type"], event["track"]) for event in events(service.results)}
    assert found == {("enter", 1), ("exit", 1), ("enter", 3)}
    assert all(line["name"] == "ward" and began < line["wall_time"] < time.time() for line in service.results)


def test_python_tracks_and_draws_its_own_boxes():
    api = pytest.importorskip("darter", reason="the Python package is not built")
    lines = {"door": [(200, 20), (200, 280)]}
    tracker, painter = api.Tracker(lines=lines), api.Painter(lines=lines)
    grey, crossings = np.full((300, 400, 3), 60, np.uint8), []
    for n in range(20):
        result = tracker.update_boxes(
            np.array([[100 + 9 * n, 100, 140 + 9 * n, 200, 0.9]]), time=n / 10, size=(400, 300)
        )
        crossings += result.events
        drawn = painter.draw(result, grey)
    assert crossings == [api.Event("cross", "door", 1, "0", "left")] and result.detections[0].track == 1
    trail, line, bare = drawn[199, 130:260], drawn[220:270, 199], drawn[230:, 220:]
    assert (
        (trail != 60).any(1).all() and (line != 60).any(1).all() and (bare == 60).all() and (grey == 60).all()
    )
    with pytest.raises(api.Error, match="x1,y1,x2,y2"):
        tracker.update_boxes([[9, 9, 5, np.nan, 1]], time=3, size=(400, 300))


def test_a_call_overrides_the_models_thresholds(device, tmp_path):
    api = pytest.importorskip("darter", reason="the Python package is not built")
    random = np.random.default_rng(0)
    table = random.uniform([5, 5, 4, 4, 0, 0], [60, 60, 20, 20, 0.7, 0.7], (84, 6)).T
    path = constant_model(tmp_path, (64, 64), {"output0": table}, {"task": "detect", "names": ["cat", "dog"]})
    own = {"min_score": 0.5, "top_k": 3, "classes": ["cat"], "device": device}
    model, picture = api.Model(path, **own), Image.new("RGB", (64, 64))
    for asked in (
        {"min_score": 0.03, "top_k": 70},
        {"classes": ["dog"]},
        {"top_k": 1},
        {"min_score": 0.69},
        {},
    ):
        (found,), (expected,) = model(picture, **asked), api.Model(path, **(own | asked))(picture)
        assert found.detections == expected.detections
