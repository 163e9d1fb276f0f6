"""Headless Chromium, driven through the DevTools protocol over a pipe."""

import base64
import contextlib
import json
import shutil
import subprocess

import pytest
from camera_kit import wait_for


def chromium(folder, *flags):
    """The sandbox is not to be had in a container, and the browser is kept off the network."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={folder / 'browser'}",
    ]
    command += ["--disable-background-networking", "--no-proxy-server"]
    return [*command, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *flags]


class Browser(contextlib.AbstractContextManager):
    def __init__(self, folder, width=1280, height=900):
        # It reads descriptor 3 and writes descriptor 4.
        through = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null &>/dev/null', "-"]
        command = [*through, *chromium(folder, "--remote-debugging-pipe")]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.calls, self.unread, self.session, self.events = 0, b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def call(self, method, **parameters):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                more = self.process.stdout.read1()
                assert more, "Chromium has ended"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            reply = json.loads(text)
            if reply.get("id") == self.calls:
                assert "error" not in reply, reply
                return reply["result"]
            self.events.append(reply)

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def of(self, selector, member="textContent"):
        return self.value(f"document.querySelector({json.dumps(selector)})?.{member}")

    def wait_for(self, selector, member="checkVisibility()"):
        return wait_for(
            lambda: self.of(selector, member), lambda: f"{selector} in:\n{self.of('body', 'innerText')}"
        )

    def place(self, selector, across=0.5, down=0.5):
        self.wait_for(selector)
        self.of(selector, "scrollIntoView({block: 'nearest'})")
        box = self.of(selector, "getBoundingClientRect().toJSON()")
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def drag(self, start, end):
        for kind, place in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def click(self, *where):
        place = self.place(*where)
        self.drag(place, place)

    def type(self, selector, text):
        self.click(selector)
        self.of(selector, "select()")
        self.call("Input.insertText", text=text)

    def drop(self, selector, path):
        data, place = {"items": [], "files": [str(path)], "dragOperationsMask": 1}, self.place(selector)
        for kind in ("dragEnter", "dragOver", "drop"):
            self.call("Input.dispatchDragEvent", type=kind, data=data, **place)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def __exit__(self, *_):
        # It ends when its pipe closes.
        self.process.communicate()
