"""Well-known architectures with random weights, for the benchmarks.

Usage: python bench/zoo.py FOLDER NAME...    writes FOLDER/NAME.onnx with an open batch

A name is one of bench/architectures.py, any other of torchvision's, or one of Ultralytics' YOLOs.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import architectures
import torch
from torch import nn


class FirstOutput(nn.Module):
    """Drops what a model returns beside its predictions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> Any:
        result = self.model(images)
        if isinstance(result, dict):
            return next(iter(result.values()))
        return result[0] if isinstance(result, tuple) else result


def architecture(name: str) -> architectures.Architecture:
    if name.startswith("yolo"):
        other = architectures.entries(architectures.from_ultralytics, name, architectures.square(640))
    else:
        other = architectures.entries(architectures.from_torchvision, name)
    return (other | architectures.ALL)[name]


def input_shape(name: str, batch: int) -> tuple[int, ...]:
    return (batch, *architecture(name).shape)


def calibrate(model: nn.Module, shape: tuple[int, ...] = (4, 3, 224, 224)) -> None:
    """Sets BatchNorm's statistics. With the initial ones the activations decay, and any engine agrees."""
    kinds = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
    norms = [module for module in model.modules() if isinstance(module, kinds)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.train()(torch.randn(shape))


def build(name: str) -> nn.Module:
    """The same weights on every call."""
    torch.manual_seed(0)
    model = architecture(name).make()
    if type(model).__name__ == "DetectionModel":
        calibrate(model)
        model = model.eval().fuse(verbose=False)
        model.model[-1].export = True
        model.model[-1].format = "onnx"
        return FirstOutput(model).eval()

    for parameter_name, parameter in model.named_parameters():
        # Heads and a block's last norm start at zero, and layer scales near it, which would hide errors.
        if parameter.ndim > 1 and "head" in parameter_name and not parameter.any():
            nn.init.normal_(parameter, std=0.02)
        elif parameter_name.endswith(("layer_scale", "gamma", "grn.weight")):
            nn.init.constant_(parameter, 0.5)
        elif parameter.ndim == 1 and parameter_name.endswith("weight") and not parameter.any():
            nn.init.constant_(parameter, 0.1)  # Much more makes some networks chaotic.
        # Training leaves no parameter all zeros or ones, with which a compiler could drop or merge steps.
        if (parameter == parameter.flatten()[0]).all():
            parameter.data += 0.02 * torch.randn_like(parameter)
    calibrate(model, input_shape(name, 4))
    plain = type(model).__module__.startswith("torchvision") and "segmentation" not in type(model).__module__
    evaluated: nn.Module = (model if plain else FirstOutput(model)).eval()
    return evaluated


def export(name: str, model: nn.Module, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (torch.randn(input_shape(name, 1)),),
            str(path),
            input_names=["images"],
            output_names=["output"],
            dynamic_axes={"images": {0: "batch"}, "output": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    return path


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:]:
        export(model_name, build(model_name), Path(sys.argv[1]))
