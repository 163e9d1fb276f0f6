"""Tensors in, tensors out, through the interface of ONNX Runtime."""

from __future__ import annotations

import enum
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from darter import _core
from darter._options import Precision, spell

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_DLPACK_CUDA = 2
_ONNX_TYPES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass
class NodeArg:
    name: str
    type: str
    """As in "tensor(float)"."""
    shape: list[int | str | None]
    """A dynamic dimension is its name, or None."""


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only the number of threads has an effect. ONNX Runtime's other attributes may be set."""

    intra_op_num_threads: int = 0


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if _core.gpu_count() else [_CPU]


def get_device() -> Literal["CPU", "GPU"]:
    return "GPU" if _core.gpu_count() else "CPU"


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Loads a library of custom operators for every model that is opened afterwards."""
    _core.load_plugin(os.fsencode(path))


class InferenceSession:
    """One ONNX model on one device. Threads may share it, and take turns."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: str | None = None,
        precision: Precision | None = None,
        keep_f32: Sequence[str] = (),
    ) -> None:
        threads = sess_options.intra_op_num_threads if sess_options else 0
        device = device or _device_for(providers, provider_options)
        keywords = {"device": device, "precision": precision, "threads": threads, "keep_f32": keep_f32}
        options = _core.Options(spell(keywords))
        if isinstance(path_or_bytes, bytes):
            self._session = _core.Session.parse(path_or_bytes, options)
        else:
            self._session = _core.Session.open(os.fsencode(path_or_bytes), options)
        self._input_types = {name: dtype for name, dtype, _ in self._session.inputs()}
        # NumPy takes microseconds to name a type, so those that it knows are compared as objects.
        self._numpy_types = {name: np.dtype(t) for name, t in self._input_types.items() if t != "bfloat16"}
        self._output_places = {name: i for i, (name, _, _) in enumerate(self._session.outputs())}

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(*info) for info in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(*info) for info in self._session.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session.metadata())

    def get_providers(self) -> list[str]:
        return [_CPU if self._session.device() == "cpu" else _CUDA]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Gives the named outputs, or all.

        They are NumPy arrays, unless an input comes through DLPack from another library, such as PyTorch or
        CuPy: then they are that library's, and on the GPU if an input is.
        """
        if input_feed.keys() != self._input_types.keys():
            raise ValueError(
                f"the inputs given are {list(input_feed)}, but the model takes {list(self._input_types)}"
            )
        if output_names and not all(name in self._output_places for name in output_names):
            raise ValueError(
                f"the outputs asked for are {output_names}, but the model has {list(self._output_places)}"
            )

        library = None
        inputs: list[object] = []
        for name in self._input_types:
            value = input_feed[name]
            if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
                inputs.append(self._from_numpy(name, value))
            else:
                inputs.append(self._from_dlpack(name, value))
                if library is None or value.__dlpack_device__()[0] == _DLPACK_CUDA:
                    library = _library_of(value)

        outputs = self._session.run(inputs, library is None)
        if output_names:
            outputs = [outputs[self._output_places[name]] for name in output_names]
        return outputs if library is None else [library.from_dlpack(output) for output in outputs]

    def _from_numpy(self, name: str, value: Any) -> np.ndarray:
        expected = self._numpy_types.get(name)
        array = np.asarray(value, dtype=expected if isinstance(value, list) else None, order="C")
        if expected is None or array.dtype != expected:
            raise _core.Error(
                f"input '{name}' has type {array.dtype}, but the model takes {self._input_types[name]}"
            )
        return array if array.flags.aligned else array.copy()

    def _from_dlpack(self, name: str, value: Any) -> object:
        if hasattr(value, "is_contiguous"):
            value = value.detach().contiguous()
        elif hasattr(value, "flags") and not value.flags.c_contiguous:
            value = value.copy(order="C")
        if value.__dlpack_device__()[0] != _DLPACK_CUDA:
            return value.__dlpack__()
        if self._session.device() == "cpu":
            raise _core.Error(f"input '{name}' is on a GPU, but the session runs on the CPU")
        # The library makes the session's stream wait for the work that writes the tensor.
        return value.__dlpack__(stream=self._session.stream())


def _node_arg(name: str, dtype: str, shape: list[int | str | None]) -> NodeArg:
    return NodeArg(name, f"tensor({_ONNX_TYPES.get(dtype, dtype)})", shape)


def _library_of(tensor: Any) -> Any:
    """The module whose from_dlpack makes tensors of this kind. A subclass may come from any other module."""
    for kind in type(tensor).__mro__:
        module = sys.modules.get(kind.__module__.partition(".")[0])
        if hasattr(module, "from_dlpack"):
            return module
    return tensor.__array_namespace__()


def _device_for(providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None) -> str:
    """The first provider that can run here, as in ONNX Runtime."""
    if not providers:
        return "auto"
    entries = [
        (p, options[i] if options else {}) if isinstance(p, str) else p for i, p in enumerate(providers)
    ]
    names = [name for name, _ in entries]
    for name, settings in entries:
        if name == _CPU:
            if wanted := [other for other in names[: names.index(_CPU)] if other in (_CUDA, _TENSORRT)]:
                message = f"the model runs on the CPU, not on {wanted[0]}: {_core.gpu_problem()}"
                warnings.warn(message, stacklevel=3)
            return "cpu"
        if name in (_CUDA, _TENSORRT) and (_core.gpu_count() or _CPU not in names):
            return f"cuda:{settings.get('device_id', 0)}"
    raise ValueError(f"the providers are {names}, but Darter has only {_CUDA} and {_CPU}")
