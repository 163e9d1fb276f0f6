"""The clip of the stream benchmarks: real footage as 1080p H.264 at 30 fps and 5 Mbit/s, without B-frames.

    python bench/stream_clip.py CLIP.flv

Every 30th frame is a keyframe, as from a camera. It is FLV, whose frames can be cut and repeated without
FFmpeg, which GPU hosts often lack.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

FOOTAGE = "/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4"
FPS = 30
VIDEO_TAG = 9


def video_tag(body: bytes, milliseconds: int) -> bytes:
    stamp = milliseconds.to_bytes(4, "big")
    header = bytes([VIDEO_TAG]) + len(body).to_bytes(3, "big") + stamp[1:] + stamp[:1] + bytes(3)
    return header + body + (len(header) + len(body)).to_bytes(4, "big")


@dataclass
class Clip:
    header: bytes
    bodies: list[bytes]

    @staticmethod
    def read(path: Path) -> "Clip":
        data = path.read_bytes()
        at = 13  # The file's header, and the size of the tag before the first.
        clip = Clip(data[:at], [])
        while at < len(data):
            size = int.from_bytes(data[at + 1 : at + 4], "big")
            body = data[at + 11 : at + 11 + size]
            # The second byte tells the decoder's configuration from a frame.
            if data[at] == VIDEO_TAG and body[1] == 0:
                clip.header += video_tag(body, 0)
            elif data[at] == VIDEO_TAG and body[1] == 1:
                clip.bodies.append(body)
            at += 11 + size + 4
        return clip

    def frame(self, number: int) -> bytes:
        """A frame of the clip repeated for ever."""
        return video_tag(self.bodies[number % len(self.bodies)], number * 1000 // FPS)

    def write(self, path: Path, frames: int) -> None:
        path.write_bytes(self.header + b"".join(map(self.frame, range(frames))))


if __name__ == "__main__":
    picture = f"-vf setpts=N/{FPS}/TB,scale=1920:1080 -r {FPS} -frames:v 150 -pix_fmt yuv420p -an"
    coding = f"-c:v libx264 -preset veryfast -b:v 5M -bf 0 -g {FPS} -sc_threshold 0"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", FOOTAGE, *picture.split(), *coding.split(), sys.argv[1]], check=True
    )
