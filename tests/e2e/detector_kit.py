"""torchvision's detectors as ONNX files. The weights are random, since no model hub has trained ones."""

import contextlib
import warnings
from unittest import mock

import numpy as np
import onnx
import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

NAMES = ["ssdlite", "retinanet", "fcos", "faster_rcnn", "mask_rcnn", "keypoint_rcnn"]


def scene(seed, height=240, width=320):
    """Coloured rectangles over a smooth ground, as [3, height, width] in 0..1."""
    rng = np.random.default_rng(seed)
    ground = torch.tensor(rng.random((1, 3, 6, 8), np.float32))
    picture = torch.nn.functional.interpolate(ground, (height, width), mode="bilinear")[0].numpy()
    for _ in range(12):
        top, left = rng.integers(height - 20), rng.integers(width - 20)
        picture[:, top : top + rng.integers(15, 90), left : left + rng.integers(15, 90)] = rng.random(
            (3, 1, 1)
        )
    return np.clip(picture + rng.normal(0, 0.02, picture.shape), 0, 1).astype(np.float32)


def untrained(name, side, light):
    """`light` takes ResNet-18 and few classes in place of ResNet-50 and COCO's 91."""
    classes = 2 if name == "keypoint_rcnn" else 6 if light else 91
    if name == "ssdlite":
        return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes)
    one_stage = name in ("retinanet", "fcos")
    levels = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)} if one_stage else {}
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18" if light else "resnet50",
        weights=None,
        norm_layer=torch.nn.BatchNorm2d,
        **levels,
    )
    sizes = {"num_classes": classes, "min_size": side, "max_size": side * 5 // 3}
    if one_stage:
        return {"retinanet": detection.RetinaNet, "fcos": detection.FCOS}[name](backbone, **sizes)
    if light:
        sizes |= {"rpn_post_nms_top_n_test": 150, "box_detections_per_img": 8 if classes == 2 else 30}
    kind = {"faster_rcnn": detection.FasterRCNN, "mask_rcnn": detection.MaskRCNN}.get(
        name, detection.KeypointRCNN
    )
    return kind(backbone, **sizes)


def last_layers(model):
    """The layers that give scores or boxes, each with the wanted mean and deviation of its output."""
    if isinstance(model, detection.ssd.SSD):
        scores, boxes = model.head.classification_head.module_list, model.head.regression_head.module_list
        return [(block[1], 0, 1.5) for block in scores] + [(block[1], 0, 1) for block in boxes]
    if hasattr(model, "head"):
        fcos = isinstance(model, detection.FCOS)
        return [
            (model.head.classification_head.cls_logits, -5.5 if fcos else -6.5, 1.2),
            (model.head.regression_head.bbox_reg, 2 if fcos else 0, 0.5 if fcos else 0.2),
        ]
    heads = model.roi_heads
    layers = [(model.rpn.head.cls_logits, 0, 1.5), (model.rpn.head.bbox_pred, 0, 0.2)]
    layers += [(heads.box_predictor.cls_score, 0, 1.5), (heads.box_predictor.bbox_pred, 0, 0.5)]
    return layers + ([(heads.mask_predictor.mask_fcn_logits, 0, 3)] if heads.has_mask() else [])


@torch.no_grad()
def detector(name, side=192, light=True, pictures=None):
    """Gives its layers the statistics of trained ones, so that scores spread out and boxes make sense."""
    torch.manual_seed(0)
    model = untrained(name, side, light).eval()
    pictures = [torch.tensor(picture) for picture in pictures or [scene(0), scene(1)]]
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
            # Without this, rounding errors grow from block to block, as they do not in a trained network.
            layer.weight.fill_(0.4)
            layer.bias.fill_(0.2)
    hooks = []
    for layer, mean, deviation in last_layers(model):

        def standardise(layer, inputs, output, mean=mean, deviation=deviation):
            if not hasattr(layer, "standardised"):
                layer.standardised = True
                centre = output.transpose(0, 1).flatten(1).mean(1)
                gain = deviation / (output - centre.view(-1, *[1] * (output.dim() - 2))).std()
                layer.weight.mul_(gain)
                layer.bias.copy_((layer.bias - centre) * gain + mean)
            return layer.forward(*inputs)

        hooks.append(layer.register_forward_hook(standardise))
    model(pictures)
    for hook in hooks:
        hook.remove()
    return model.eval()


def batched_nms(boxes, scores, labels, threshold):
    """torchvision's own chooses its method by the number of boxes, which torch.export cannot follow."""
    offsets = labels.to(boxes) * (torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1)
    return torchvision.ops.nms(boxes + offsets[:, None], scores, threshold)


def export(model, path, picture, dynamo=False, dynamic=False):
    """One picture [3, H, W] in, and a tensor for each key of the result out."""
    example = [torch.tensor(picture)]
    patch = (
        mock.patch("torchvision.ops.boxes.batched_nms", batched_nms) if dynamo else contextlib.nullcontext()
    )
    with warnings.catch_warnings(), torch.no_grad(), patch:
        warnings.simplefilter("ignore")
        names = list(model(example)[0])
        axes = {"image": {1: "height", 2: "width"}} if dynamic else {}
        torch.onnx.export(
            model,
            (example,),
            path,
            input_names=["image"],
            output_names=names,
            dynamo=dynamo,
            **({"external_data": False} if dynamo else {"opset_version": 17, "dynamic_axes": axes}),
        )
    return path


def without_detections(path):
    """The model with a threshold that no score passes."""
    model = onnx.load(path)
    thresholds = {node.input[1] for node in model.graph.node if node.op_type == "Greater"}
    for node in model.graph.node:
        if node.output[0] in thresholds:
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(2)))
    for constant in model.graph.initializer:
        if constant.name in thresholds:
            constant.CopyFrom(onnx.numpy_helper.from_array(np.float32(2), constant.name))
    return model
