"""Detectors of TensorFlow's object detection API with random weights, as its exporter and tf2onnx write them.

pip install tensorflow-cpu tf2onnx tf-keras tf-slim pillow pyyaml scipy
pip install --no-deps tf-models-research-object-detection tf-models-official
python tensorflow_detectors.py FOLDER [NAME...]
"""

# ruff: noqa: E402

import ast
import os
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

# The API is older than Keras 3, and imports much that an export never calls.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
for unused in ("tensorflow_io", "lvis", "pycocotools", "matplotlib", "matplotlib.pyplot", "cv2"):
    sys.modules[unused] = mock.MagicMock()

import numpy as np
import object_detection.protos
import tensorflow as tf
import tensorflow.compat.v1 as tf1
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from google.protobuf.internal import builder


def load_protos(file):
    """Today's protobuf refuses the API's generated modules, so they are made again from their descriptors."""
    name = file.stem
    if hasattr(object_detection.protos, name):
        return
    serialized = ast.literal_eval(re.search(r"serialized_pb=(?:_b\()?b?('.*')", file.read_text())[1]).encode(
        "latin-1"
    )
    for needed in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        load_protos(file.with_name(f"{Path(needed).stem}_pb2.py"))
    module = types.ModuleType(f"object_detection.protos.{name}")
    descriptor = descriptor_pool.Default().AddSerializedFile(serialized)
    builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, vars(module))
    sys.modules[module.__name__] = module
    setattr(object_detection.protos, name, module)


for generated in Path(object_detection.protos.__file__).parent.glob("*_pb2.py"):
    load_protos(generated)
tf.estimator = tf1.estimator = mock.MagicMock()

from object_detection import exporter_lib_v2
from object_detection.builders import model_builder
from object_detection.protos import model_pb2

LAYER = "regularizer { l2_regularizer {} } initializer { variance_scaling_initializer { mode: FAN_IN } }"
NMS = """batch_non_max_suppression {
    score_threshold: 0.05 iou_threshold: 0.6 max_detections_per_class: 30 max_total_detections: 40 }"""
CONFIGS = {
    "ssd": f"""ssd {{
        num_classes: 4
        image_resizer {{ fixed_shape_resizer {{ height: 160 width: 160 }} }}
        feature_extractor {{
            type: "ssd_mobilenet_v2_keras" min_depth: 16 depth_multiplier: 0.5
            override_base_feature_extractor_hyperparams: true
            conv_hyperparams {{ {LAYER} activation: RELU_6 batch_norm {{ scale: true }} }} }}
        box_coder {{ faster_rcnn_box_coder {{}} }}
        matcher {{ argmax_matcher {{}} }}
        similarity_calculator {{ iou_similarity {{}} }}
        box_predictor {{ convolutional_box_predictor {{ kernel_size: 1 conv_hyperparams {{ {LAYER} }} }} }}
        anchor_generator {{ ssd_anchor_generator {{ num_layers: 6 aspect_ratios: [1, 2, 0.5] }} }}
        post_processing {{ {NMS} score_converter: SIGMOID }}
        loss {{ localization_loss {{ weighted_smooth_l1 {{}} }}
            classification_loss {{ weighted_sigmoid {{}} }} }}
    }}""",
    "faster_rcnn": f"""faster_rcnn {{
        num_classes: 4
        image_resizer {{
            keep_aspect_ratio_resizer {{ min_dimension: 192 max_dimension: 192
                pad_to_max_dimension: true }} }}
        feature_extractor {{ type: "faster_rcnn_resnet50_keras" }}
        first_stage_anchor_generator {{
            grid_anchor_generator {{ scales: [0.25, 0.5] aspect_ratios: [0.5, 1, 2] }} }}
        first_stage_box_predictor_conv_hyperparams {{ {LAYER} }}
        first_stage_nms_iou_threshold: 0.7 first_stage_max_proposals: 20 second_stage_batch_size: 20
        initial_crop_size: 14 maxpool_kernel_size: 2 maxpool_stride: 2
        second_stage_box_predictor {{ mask_rcnn_box_predictor {{ fc_hyperparams {{ op: FC {LAYER} }} }} }}
        second_stage_post_processing {{ {NMS} score_converter: SOFTMAX }}
    }}""",
}


def export(config, path):
    tf.keras.utils.set_random_seed(0)
    model = model_builder.build(text_format.Parse(config, model_pb2.DetectionModel()), is_training=False)
    module = exporter_lib_v2.DetectionFromImageModule(model)
    call = module.__call__
    call(np.zeros((1, 64, 64, 3), np.uint8))
    # As in a trained network, the activations neither die out nor grow without bound.
    for weights in model.variables:
        if "gamma" in weights.name:
            resnet = 0.02 if "conv1_bn" in weights.name else 0.5 if "_3_bn" in weights.name else 1
            weights.assign(weights * (1.3 if "mobilenet" in config else resnet))
    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(module, saved, call.get_concrete_function())
        convert = "-m", "tf2onnx.convert", "--saved-model", saved, "--output", path
        subprocess.run([sys.executable, *convert], check=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or CONFIGS:
        export(CONFIGS[name], Path(sys.argv[1], f"tensorflow_{name}.onnx"))
