"""The soak: python tests/e2e/soak_streams.py DARTER [MINUTES]

Four TCP cameras and one RTSP camera end, reset, go silent and change their size and codec every few seconds.
Memory, threads and file descriptors must be as high at the end as after the first fifth.
"""

import contextlib
import itertools
import sys
import tempfile
import time
from pathlib import Path

from camera_kit import RtspCamera, Service, TcpCamera, stays_flat
from media_kit import colour_model, moving_clip

RECONNECTS_A_MINUTE = 500 / 15


def soak(darter, minutes, folder, stack):
    clips = [
        moving_clip(folder / "a.ts", 120),
        moving_clip(folder / "b.ts", 120, "96x64", "-c:v mpeg4 -g 10"),
    ]
    endings = ("close", "reset", "silence")
    takes = [(clip.read_bytes(), 4, ending) for ending, clip in itertools.product(endings, clips)]
    cameras = [TcpCamera(itertools.cycle(takes[first:] + takes[:first])) for first in range(4)]
    urls = [stack.enter_context(camera).url for camera in [*cameras, RtspCamera().start(frames=120)]]
    service = stack.enter_context(Service([darter, "run", colour_model(folder), *urls, "--timeout", "1"]))
    samples = []
    for _ in range(int(60 * minutes)):
        time.sleep(1)
        samples.append(service.resources())
        service.results.clear()
    reconnects = [int(service.metric("source_reconnects_total", url)) for url in urls]
    frames = sum(int(service.metric("source_frames_total", url)) for url in urls)
    service.stop()

    print(f"{frames} frames and {sum(reconnects)} reconnects, {reconnects[-1]} of them RTSP")
    return stays_flat(samples) and sum(reconnects) >= RECONNECTS_A_MINUTE * minutes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        passed = soak(sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 15, Path(scratch), cleanup)
    print("passed" if passed else "FAILED")
    sys.exit(0 if passed else 1)
