"""The page at /, used with the mouse in headless Chromium."""

import numpy as np
from browser_kit import Browser
from serve_kit import Cameras, Server, square_at, square_model, write_pipeline

MARKUP = "<img src=x onerror=\"document.title='x'\">"


def test_an_operator_sets_up_a_camera_and_tries_a_photo(darter, tmp_path):
    square_model(tmp_path / "squares.onnx", labels=f"{MARKUP}\nshadow\n")
    (tmp_path / "tokens").write_text("open-sesame\n")
    (tmp_path / "photo.jpg").write_bytes(square_at(100))
    arguments = "--config", write_pipeline(tmp_path), "--token-file", tmp_path / "tokens"
    with (
        Cameras(tmp_path) as cameras,
        Server(darter, *arguments, token="open-sesame") as server,
        Browser(tmp_path) as page,
    ):
        page.call("Page.navigate", url=server.url)
        page.type("[name=token]", "open-sesame")
        page.click("#login button")

        page.type("#add [name=name]", MARKUP)
        page.type("#add [name=source]", "/etc/passwd")
        page.click("#add button")
        assert "network stream" in page.wait_for("#add .error", "textContent")
        page.type("#add [name=source]", cameras.camera.replace("//", "//me:hush@"))
        page.click("#add button")
        assert page.wait_for("[data-state=up] h3", "textContent") == MARKUP
        assert page.wait_for(".view img", "naturalWidth") == 256
        page.wait_for(".view img", f"src != '{page.of('.view img', 'src')}'")

        page.click(".line:enabled")
        page.drag(page.place(".view svg", 0.5, 0.125), page.place(".view svg", 0.5, 0.875))
        page.type("[name=outline]", "<b>door")
        page.click(".drawing button")
        page.wait_for("article tr")
        page.click(".zone:enabled")
        for corner in ((0.625, 0.25), (0.875, 0.25), (0.75, 0.9375)):
            page.click(".view svg", *corner)
        page.click(".drawing button")
        page.wait_for("article tr:nth-child(2)")
        entry = server.streams()[MARKUP]
        np.testing.assert_allclose(entry["lines"]["<b>door"], [[128, 16], [128, 112]], atol=1)
        np.testing.assert_allclose(entry["zones"]["zone 1"], [[160, 32], [224, 32], [192, 120]], atol=1)
        page.wait_for("article tr", r"textContent.match(/^<b>door[1-9]\d* left/)")
        page.click("article tr:nth-child(2) button")
        server.wait_for(lambda: not server.streams()[MARKUP]["zones"])

        page.drop("#drop", tmp_path / "photo.jpg")
        assert page.wait_for("#photo tr", "textContent") == MARKUP + "0.90"
        assert page.of("#photo canvas", "width") == 256

        assert page.value("[document.title, document.images.length]") == ["Darter", 1]
        assert "hush" not in page.of("body", "innerHTML")
        page.value("window.confirm = () => true")
        page.click(".remove")
        page.wait_for("#cameras", "children.length == 0")
        assert not server.streams()

        assert not page.seen("Runtime.exceptionThrown")
        addresses = {event["request"]["url"] for event in page.seen("Network.requestWillBeSent")}
        assert all(address.startswith((server.url, "blob:", "data:")) for address in addresses)
