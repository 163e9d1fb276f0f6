"""A camera for the tests, run by the system's Python: rtsp_server.py PORT WIDTH HEIGHT CODEC FRAMES.

Each client gets a stream of its own, which ends after FRAMES unless that is -1.
"""

import sys

try:
    import gi

    gi.require_version("Gst", "1.0")
    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GLib, Gst, GstRtspServer
except (ImportError, ValueError):
    print("missing")
    raise

ENCODERS = {
    "h264": "openh264enc gop-size=15 ! rtph264pay config-interval=-1",
    "vp8": "vp8enc deadline=1 keyframe-max-dist=15 ! rtpvp8pay",
}

port, width, height, codec, frames = sys.argv[1:]
Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f"videotestsrc is-live=true pattern=ball num-buffers={frames}"
    f" ! video/x-raw,format=I420,width={width},height={height},framerate=30/1 ! {ENCODERS[codec]} name=pay0"
)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.get_mount_points().add_factory("/camera", factory)
if not server.attach(None):
    sys.exit(f"cannot listen on port {port}")
print("ready", flush=True)
GLib.MainLoop().run()
