"""Darter runs vision models on images, video files and live streams."""

from darter._core import Error, __version__
from darter.model import Model, SourceError
from darter.results import Classification, Detection, Event, Keypoint, Mask, Result, Segment
from darter.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    SessionOptions,
    get_available_providers,
    get_device,
    load_plugin,
)

__all__ = [
    "Classification",
    "Detection",
    "Error",
    "Event",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Keypoint",
    "Mask",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Result",
    "Segment",
    "SessionOptions",
    "SourceError",
    "__version__",
    "get_available_providers",
    "get_device",
    "load_plugin",
]
