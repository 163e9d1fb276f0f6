"""PaddleDetection's detectors with random weights, as Paddle2ONNX writes them.

pip install paddlepaddle==2.6.2 paddle2onnx==1.3.1 "numpy<2" "opencv-python-headless<4.11" "setuptools<80"
pip install "scipy<1.14" pyyaml requests six tqdm
pip install --no-deps paddledet
python paddle_detectors.py FOLDER [NAME...]
"""

# ruff: noqa: E402

import sys
import tempfile
from pathlib import Path
from unittest import mock

# It imports much that an export never calls.
UNUSED = "matplotlib matplotlib.pyplot mpl_toolkits mpl_toolkits.mplot3d pandas sklearn pycocotools"
for unused in [*UNUSED.split(), *(f"pycocotools.{part}" for part in ("coco", "cocoeval", "mask"))]:
    sys.modules[unused] = mock.MagicMock()

import numpy as np
import paddle
import paddle2onnx
import ppdet.modeling  # noqa: F401
from PIL import Image
from ppdet.core import workspace

NMS = "{name: MultiClassNMS, nms_top_k: 200, keep_top_k: 40, score_threshold: 0.05, nms_threshold: 0.6}"
CONFIGS = {
    "ppyoloe": f"""
architecture: YOLOv3
YOLOv3: {{backbone: CSPResNet, neck: CustomCSPPAN, yolo_head: PPYOLOEHead, post_process: null}}
depth_mult: 0.33
width_mult: 0.25
CSPResNet: {{return_idx: [1, 2, 3], use_large_stem: true}}
CustomCSPPAN: {{out_channels: [768, 384, 192], act: swish, spp: true}}
PPYOLOEHead: {{fpn_strides: [32, 16, 8], nms: {NMS}}}
""",
    "picodet": f"""
architecture: PicoDet
PicoDet: {{backbone: LCNet, neck: LCPAN, head: PicoHeadV2}}
LCNet: {{scale: 0.75, feature_maps: [3, 4, 5]}}
LCPAN: {{out_channels: 96, num_features: 4}}
PicoHeadV2:
  conv_feat: {{name: PicoFeat, feat_in: 96, feat_out: 96,
    num_fpn_stride: 4, share_cls_reg: true, use_se: true}}
  fpn_stride: [8, 16, 32, 64]
  feat_in_chan: 96
  reg_max: 7
  loss_class: {{name: VarifocalLoss}}
  loss_dfl: {{name: DistributionFocalLoss}}
  loss_bbox: {{name: GIoULoss}}
  cell_offset: 0.5
  static_assigner: {{name: ATSSAssigner}}
  assigner: {{name: TaskAlignedAssigner}}
  nms: {NMS}
""",
    "yolov3": f"""
architecture: YOLOv3
YOLOv3: {{backbone: MobileNet, neck: YOLOv3FPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}}
MobileNet: {{scale: 0.5, feature_maps: [4, 6, 13], with_extra_blocks: false, extra_block_filters: []}}
BBoxPostProcess: {{decode: {{name: YOLOBox, clip_bbox: true}}, nms: {NMS}}}
""",
}
SIDE = 192
PHOTO = "/usr/lib/python3/dist-packages/imageio/resources/images/astronaut.png"


def export(config, path, folder):
    file = folder / "config.yml"
    file.write_text(config + "num_classes: 4\nnorm_type: bn\n")
    paddle.seed(0)
    model = workspace.create(workspace.load_config(str(file)).architecture)
    model.eval()
    inputs = {"image": [1, 3, SIDE, SIDE], "im_shape": [1, 2], "scale_factor": [1, 2]}
    # As in a trained network, each layer's output has a sensible size on a picture.
    hooks = []
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.Conv2D) and not layer.weight.stop_gradient:
            layer.weight.set_value(paddle.randn(layer.weight.shape))
            if layer.bias is not None:
                layer.bias.set_value(0 * layer.bias)

            def standardise(layer, _, output):
                layer.weight.set_value(layer.weight / output.std())
                return output / output.std()

            hooks.append(layer.register_forward_post_hook(standardise))
    pixels = np.float32(Image.open(PHOTO).convert("RGB").resize((SIDE, SIDE))) / 255
    picture = paddle.to_tensor(pixels.transpose(2, 0, 1)[None])
    model({"image": picture, "im_shape": paddle.full([1, 2], SIDE), "scale_factor": paddle.ones([1, 2])})
    for hook in hooks:
        hook.remove()
    for layer in model.sublayers():
        if hasattr(layer, "convert_to_deploy"):
            layer.convert_to_deploy()
    signature = [{name: paddle.static.InputSpec(shape, name=name) for name, shape in inputs.items()}]
    kept = [name for name in inputs if name != "im_shape" or "YOLOBox" in config]
    static = paddle.jit.to_static(model, signature, full_graph=True)
    paddle.jit.save(static, str(folder / "model"), signature, input_names_after_prune=kept)
    paddle2onnx.export(
        str(folder / "model.pdmodel"), str(folder / "model.pdiparams"), str(path), 13, verbose=False
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            export(CONFIGS[name], Path(sys.argv[1], f"paddle_{name}.onnx"), Path(scratch))
