"""Darter runs vision models on images, video files and live streams."""

from darter._core import Error, __version__
from darter._stand_in import replace_onnxruntime
from darter.model import Model, SourceError, Then
from darter.results import Classification, Detection, Event, Fit, Keypoint, Mask, Result, Segment
from darter.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    load_plugin,
)
from darter.tracking import Painter, Tracker

__all__ = [
    "Classification",
    "Detection",
    "Error",
    "Event",
    "ExecutionMode",
    "Fit",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Keypoint",
    "Mask",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Painter",
    "Result",
    "RunOptions",
    "Segment",
    "SessionOptions",
    "SourceError",
    "Then",
    "Tracker",
    "__version__",
    "get_available_providers",
    "get_device",
    "load_plugin",
    "replace_onnxruntime",
]
