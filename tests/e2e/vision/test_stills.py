"""Every still format gives what Pillow gives, by every route, whatever was decoded before it."""

import io
import json
import os
import threading
import time
import zlib

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, by_source, colour_model, difference, mirror_model, mirrored, scene
from PIL import Image
from still_kit import WRITERS, as_pillow_shows, by_pillow, by_tifffile, random_scene
from web_kit import Web, chunked, sized, streamed

ROUTES = ["file", "fifo", "sized", "chunked", "unsized"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mirror_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def files():
    """The pictures share two sizes, so that each gets a buffer that another has used."""
    made = {}
    for name, write in WRITERS.items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        made[name] = write(random_scene(random, *[(150, 100), (97, 131)][random.integers(2)]))
    return made


@pytest.fixture(scope="module")
def reads_heic(darter, model, files):
    """The portable build has no decoder for HEIC, and must say so by name."""
    done = darter("run", model, "-", input=files["plain.heic"], status=None)
    assert done.returncode == 0 or ("HEIC" in done.stderr and "portable" in done.stderr)
    return done.returncode == 0


def offer(route, name, data, folder, web):
    if route == "file":
        (folder / name).write_bytes(data)
    elif route == "fifo":
        os.mkfifo(folder / name)
        threading.Thread(target=(folder / name).write_bytes, args=(data,), daemon=True).start()
    else:
        # Half of the addresses do not say what they hold.
        name = name.replace(".", "-") if len(name) % 2 else name
        answer = {"sized": sized(data), "chunked": chunked(data), "unsized": streamed(lambda: [data])}
        web.routes[f"/{name}"] = answer[route]
        return f"{web.url}/{name}"
    return str(folder / name)


def assert_shows(results, data, name):
    expected = as_pillow_shows(data)
    assert [result["frame"] for result in results] == list(range(len(expected))), name
    for result, picture in zip(results, expected):
        assert (result["width"], result["height"]) == picture.size, name
        assert difference(result, picture) < 1.5, name


@pytest.mark.parametrize("route", ROUTES)
def test_each_format_is_pillows_and_comes_in_order(darter, device, model, files, reads_heic, tmp_path, route):
    names = [name for name in files if reads_heic or not name.endswith(".heic")]
    np.random.default_rng(ROUTES.index(route)).shuffle(names)
    with Web(tmp_path) as web:
        sources = [offer(route, name, files[name], tmp_path, web) for name in names]
        lines = darter.lines("run", model, *sources, *MIRROR_FLAGS, "--device", device, timeout=60)
    results = by_source(lines)
    assert list(results) == sources
    for name, source in zip(names, sources):
        assert_shows(results[source], files[name], name)


@pytest.mark.parametrize("name", ["plain.jpg", "turned.png", "pages.tif", "animated.webp", "turned6.avif"])
def test_by_standard_input(darter, model, files, name):
    assert_shows(darter.lines("run", model, "-", *MIRROR_FLAGS, input=files[name]), files[name], name)


@pytest.mark.parametrize("name", ["turned.png", "plain.bmp", "plain.ppm", "one-line.pgm"])
def test_pictures_that_follow_each_other_in_a_pipe_are_a_video(darter, model, files, name):
    assert len(darter.lines("run", model, "-", *MIRROR_FLAGS, input=files[name] * 4)) == 4


def test_the_shared_inputs(darter, model, data, reads_heic):
    names = ["plain.png", "tiled.tif", "jpeg-inside.tif", "three-pages.tif", "rotated.png", "rotated.avif"]
    paths = [data / "inputs" / name for name in names + ["photo.heic"] * reads_heic]
    results = by_source(darter.lines("run", model, *paths, *MIRROR_FLAGS))
    for path in paths:
        assert_shows(results[str(path)], path.read_bytes(), path.name)


@pytest.mark.parametrize("route", ROUTES)
def test_a_picture_that_is_cut_short_fails_by_its_formats_name(darter, model, files, tmp_path, route):
    formats = {"plain.jpg": "JPEG", "turned.png": "PNG", "tiled.tif": "TIFF", "turned.webp": "WebP"}
    formats |= {"plain.avif": "AVIF", "plain.heic": "HEIC", "plain.bmp": "BMP", "plain.ppm": "PNM"}
    with Web(tmp_path) as web:
        sources = [offer(route, n, files[n][: len(files[n]) * 3 // 4], tmp_path, web) for n in formats]
        done = darter("run", model, *sources, *MIRROR_FLAGS, status=1, timeout=60)
    assert done.stdout == ""
    for source, kind in zip(sources, formats.values()):
        assert f"{source}: cannot decode this {kind} image" in done.stderr


def test_a_download_that_breaks_off_fails(darter, model, files, tmp_path):
    with Web(tmp_path) as web:
        web.routes["/snapshot"] = sized(files["plain.jpg"], sent=-100)
        done = darter("run", model, f"{web.url}/snapshot", *MIRROR_FLAGS, status=1, timeout=60)
    assert done.stdout == "" and "cut short" in done.stderr


def test_many_addresses_share_a_few_connections(darter, model, files, tmp_path):
    waiting, most = set(), []

    def slowly(request):
        waiting.add(request)
        most.append(len(waiting))
        time.sleep(0.01 * (len(most) % 5))
        waiting.remove(request)
        sized(files["plain.jpg"])(request)

    with Web(tmp_path) as web:
        web.routes["/snapshot"] = slowly
        sources = [f"{web.url}/snapshot?n={n}" for n in range(150)]
        lines = darter.lines("run", model, *sources, *MIRROR_FLAGS)
    assert [line["source"] for line in lines] == sources
    assert 1 < max(most) <= 16 and len(most) == len(sources)


GREY = np.asarray(scene(8, 8).convert("L"), np.float64)


def grey_tiff(samples):
    return by_tifffile(photometric="minisblack")(samples)


def grey_png(samples):
    Image.fromarray(samples).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def levels(darter, model, data, *flags):
    done = darter("run", model, "-", *MIRROR_FLAGS, *flags, input=data)
    return mirrored(json.loads(done.stdout)), done.stderr


@pytest.mark.parametrize("write", [grey_png, grey_tiff])
def test_16_bits_reach_the_model_and_a_range_maps_them(darter, device, model, write):
    thermal = np.uint16(7000 + GREY)
    found, said = levels(darter, model, write(thermal), "--device", device, "--precision", "f32")
    np.testing.assert_allclose(found[..., 0], thermal / 257, atol=1e-3)
    assert "--range" in said
    found, said = levels(darter, model, write(thermal), "--device", device, "--range", "7000,7255")
    np.testing.assert_allclose(found[..., 1], GREY, atol=0.3)
    assert "--range" not in said
    found, _ = levels(darter, model, write(thermal), "--device", device, "--range", "auto")
    np.testing.assert_allclose(found[..., 2], (GREY - GREY.min()) * 255 / np.ptp(GREY), atol=0.3)


@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        (np.float32(GREY / 255), []),
        (np.float64(GREY), []),
        (np.float16(GREY / 255), []),
        (np.int32(GREY), []),
        (np.int16(GREY - 100), ["--range=-100,155"]),
        (np.float32(GREY / 10 - 5), ["--range=-5,20.5"]),
    ],
)
def test_other_sample_types(darter, model, samples, flags):
    np.testing.assert_allclose(levels(darter, model, grey_tiff(samples), *flags)[0][..., 0], GREY, atol=0.3)


@pytest.mark.parametrize(("kind", "options"), [("PNG", {}), ("TIFF", {}), ("WEBP", {"lossless": True})])
@pytest.mark.parametrize("colour", ["white", "#204080"])
def test_a_background_shows_through_transparent_pixels(darter, model, kind, options, colour):
    picture = scene(8, 8)
    picture.putalpha(Image.fromarray(np.uint8(GREY)))
    picture.save(file := io.BytesIO(), kind, **options)
    expected = Image.alpha_composite(Image.new("RGBA", (8, 8), colour), picture).convert("RGB")
    np.testing.assert_allclose(
        levels(darter, model, file.getvalue(), "--background", colour)[0], expected, atol=1
    )


@pytest.mark.parametrize("flags", [("--range", "3,3"), ("--range", "wide"), ("--background", "#12")])
def test_a_wrong_range_or_background_is_refused(darter, model, flags):
    assert flags[0][2:] in darter("run", model, "-", *flags, status=2).stderr


def test_each_page_is_annotated(darter, tmp_path):
    (tmp_path / "scan.tif").write_bytes(by_pillow("TIFF", frames=2)(np.asarray(scene())))
    darter("run", colour_model(tmp_path), tmp_path / "scan.tif", "--annotate", tmp_path / "out")
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == ["scan", "scan-2"]


def test_linked_folders_are_followed_once(darter, tmp_path):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
        scene().save(tmp_path / name / "a.png")
    (tmp_path / "photos/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/loop").symlink_to(tmp_path / "photos")
    lines = darter.lines("run", colour_model(tmp_path), "photos", cwd=tmp_path)
    assert [line["source"] for line in lines] == ["photos/a.png", "photos/linked/a.png"]


def test_an_unreadable_folder_costs_only_itself(darter, tmp_path):
    for name in ("a", "locked", "z"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        scene().save(tmp_path / "photos" / name / "a.png")
    (tmp_path / "photos/locked").chmod(0)
    # Root reads everything, unless it gives up that right.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    done = darter("run", colour_model(tmp_path), "photos", cwd=tmp_path, status=1, through=drop)
    (tmp_path / "photos/locked").chmod(0o700)
    assert [json.loads(line)["source"] for line in done.stdout.splitlines()] == [
        "photos/a/a.png",
        "photos/z/a.png",
    ]
    assert "photos/locked: cannot list the folder" in done.stderr


@pytest.mark.parametrize("name", ["absent.jpg", "frame%03d.png", "*.jpg"])
def test_a_missing_file_is_called_missing(darter, tmp_path, name):
    assert "missing" in darter("run", colour_model(tmp_path), name, cwd=tmp_path, status=1).stderr
