"""A folder of photos: the device decodes the ordinary JPEGs, and every line is what libjpeg would have given.

On a CPU, DARTER_JPEG_KERNELS runs the device's code thread by thread.
"""

import contextlib
import io
import itertools
import json
import os
import signal

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, mirror_model, scene
from PIL import Image
from serve_kit import Server

KERNELS = {**os.environ, "DARTER_JPEG_KERNELS": "1"}


def photo(width, height, seed=0):
    """Smooth in one half and grainy in the other, with a flat band."""
    pixels = np.float32(scene(width, height))
    pixels[:, width // 2 :] += np.random.default_rng(seed).normal(0, 30, pixels[:, width // 2 :].shape)
    pixels[: height // 5] = 255
    return Image.fromarray(np.uint8(pixels.clip(0, 255)))


def jpeg_of(picture, **settings):
    picture.save(file := io.BytesIO(), "JPEG", **settings)
    return file.getvalue()


def compare(darter, device, model, folder, *flags, status=0):
    """Gives the lines, and how many pictures were decoded in groups, once both decoders have agreed."""
    trace = folder.with_suffix(".json")
    command = "run", model, folder, *MIRROR_FLAGS, "--device", device, "--precision", "f32", *flags
    expected = darter(*command, "--decoder", "cpu", status=status)
    found = darter(*command, "--trace", trace, env=KERNELS, status=status)
    assert found.stdout.splitlines() == expected.stdout.splitlines()
    complaints = [
        sorted(line for line in done.stderr.splitlines() if str(folder) in line) for done in (found, expected)
    ]
    assert complaints[0] == complaints[1]
    # Preparing a picture for the device shows as decoding that gives no frame.
    events = [event for event in json.loads(trace.read_text()) if event["name"] == "decode"]
    prepared = sum(event["args"]["frames"] == 0 for event in events)
    return [json.loads(line) for line in found.stdout.splitlines()], prepared


@pytest.mark.parametrize("side", [160, 24, 12, 6])
def test_every_ordinary_jpeg_has_libjpegs_pixels_at_every_scale(darter, device, tmp_path, side):
    (folder := tmp_path / "photos").mkdir()
    codings = [{}, {"optimize": True, "quality": 95}, {"restart_marker_blocks": 3, "quality": 20}]
    sizes = [(160, 160), (159, 145), (1, 1), (3, 18), (17, 2)]
    cases = list(itertools.product(sizes, [0, 1, 2, "grey"], codings))
    for number, (size, sampling, coding) in enumerate(cases):
        picture = photo(*size, number)
        picture.getexif()[0x112] = 1 + number % 8
        settings = {"exif": picture.getexif(), "subsampling": 2 if sampling == "grey" else sampling, **coding}
        data = jpeg_of(picture.convert("L") if sampling == "grey" else picture, **settings)
        if sampling == 1 and size == (160, 160):  # The same blocks, stacked: 4:4:0.
            data = data.replace(b"\x03\x01\x21\x00", b"\x03\x01\x12\x00", 1)
        (folder / f"{number:03}.jpg").write_bytes(data + b"trailing bytes" * (number % 2))
    lines, prepared = compare(darter, device, mirror_model(tmp_path, side), folder)
    assert len(lines) == prepared == len(cases)


def test_large_and_unusual_files_keep_their_order(darter, device, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(70):
        picture = photo(*((1600, 1200) if number % 30 == 0 else (200 + number, 150)), number)
        if number % 7 == 1:
            picture.save(folder / f"{number:03}.tif", save_all=True, append_images=[scene()] * 3)
        elif number % 7 == 2:
            picture.convert("CMYK").save(folder / f"{number:03}.jpg")
        else:
            picture.save(folder / f"{number:03}.jpg", progressive=number % 7 == 3, quality=90)
    lines, prepared = compare(darter, device, mirror_model(tmp_path, 32), folder, "--range", "10,200")
    assert [(line["source"], line["frame"]) for line in lines] == [
        (str(path), page)
        for path in sorted(folder.iterdir())
        for page in range(4 if path.suffix == ".tif" else 1)
    ]
    assert prepared == 40


def test_damaged_files_are_reported_as_on_the_cpu(darter, device, tmp_path):
    random = np.random.default_rng(0)
    model = mirror_model(tmp_path)
    # After a refusal the next files go past the device, so each folder is short.
    for turn in range(4):
        (folder := tmp_path / f"photos{turn}").mkdir()
        for number in range(12):
            data = bytearray(jpeg_of(photo(120, 90, number), restart_marker_blocks=5 * (number % 2)))
            at = random.integers(700, len(data) - 50)
            if number == 11:
                del data[at:]
            elif number % 3 == turn % 3:
                del data[at : at + 40]
            elif number % 4 == turn:
                data[at : at + 3] = random.bytes(3)
            (folder / f"{number:02}.jpg").write_bytes(data)
        lines, prepared = compare(darter, device, model, folder, status=1)
        assert len(lines) >= 8 and prepared > 0


def test_a_crowded_server_answers_as_it_does_a_lone_request(darter, device, tmp_path):
    """Under load each batch decodes its own JPEGs."""
    files = [
        jpeg_of(photo(120 + n, 90, n), progressive=n == 0, restart_marker_blocks=n % 2) for n in range(12)
    ]
    files += [files[1][:900] + files[1][940:], files[2][:900] + files[2][940:], files[3][:-200]]
    model = mirror_model(tmp_path)
    flags = *MIRROR_FLAGS, "--precision", "f32", "--batch", 8
    with Server(darter, model, *flags, device=device, env=KERNELS) as server:

        def answer(number):
            response = server.send("POST", f"/v1/models/{model.stem}/predict", files[number % len(files)])
            return response.status, response.body

        alone = [answer(number) for number in range(len(files))]
        assert [status for status, _ in alone] == [200] * 14 + [400]
        with contextlib.ExitStack() as stack:
            # All bodies end at once, which a client in Python could not otherwise bring about.
            links = [stack.enter_context(server.connect()) for _ in files * 4]
            for link, file in zip(links, files * 4, strict=True):
                link.request(
                    "POST", f"/v1/models/{model.stem}/predict", file[:-1], {"Content-Length": len(file)}
                )
            server.process.send_signal(signal.SIGSTOP)
            for link, file in zip(links, files * 4, strict=True):
                link.send(file[-1:])
            server.process.send_signal(signal.SIGCONT)
            responses = [link.getresponse() for link in links]
            assert [(response.status, json.load(response)) for response in responses] == alone * 4
