"""A classifier that names a picture's strongest colour, for tests of what lies around a model."""

import onnx
import onnx.parser
from media_kit import ffmpeg


def save_colour_model(path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        colours (float[n, 3, 32, 32] x) => (float[n, 3] logits) {
            mean = GlobalAveragePool(x)
            logits = Flatten(mean)
        }""")
    config = (
        '{"size": {"height": 32, "width": 32}, "do_resize": true, "do_rescale": true, "do_normalize": false}'
    )
    onnx.helper.set_model_props(
        model, {"labels.txt": "red\ngreen\nblue\n", "preprocessor_config.json": config}
    )
    onnx.save(model, path)
    return path


def save_clip(path, colour, frames):
    ffmpeg(f"-f lavfi -i color={colour}:size=64x48:rate=25 -frames:v {frames} -c:v mpeg4", path)
    return path
