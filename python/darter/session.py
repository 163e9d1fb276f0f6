"""Tensors in, tensors out, through the interface of ONNX Runtime."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from darter import _core, _errors
from darter._binding import IOBinding, OrtValue, onnx_type
from darter._options import Precision, spell
from darter._session_options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions, ignore

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "load_plugin",
]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_DLPACK_CUDA = 2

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
        output: Sequence[str] = (),
        disabled_optimizers: Any = None,
        enable_fallback: Any = None,
        read_config_from_model: Any = None,
    ) -> None:
        # Packages read the attributes that ONNX Runtime's sessions have under these names.
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_bytes: Any = path_or_bytes if is_bytes else None
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        threads = self._sess_options.intra_op_num_threads
        self._keywords = {"precision": precision, "threads": threads, "keep_f32": keep_f32, "output": output}
        self._dimensions = dict(getattr(sess_options, "_dimensions", {}))
        self._open(
            device
            or self._device_for(providers or getattr(sess_options, "_providers", None), provider_options)
        )
        if copy := getattr(sess_options, "optimized_model_filepath", ""):
            self._save(copy)

    def _save(self, path: str) -> None:
        if self._model_path is None:
            Path(path).write_bytes(self._model_bytes)
        elif not (os.path.exists(path) and os.path.samefile(self._model_path, path)):
            shutil.copyfile(self._model_path, path)

    def _device_for(
        self, providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
    ) -> str:
        return _device_for(providers, options)

    def _open(self, device: str) -> None:
        options = _core.Options(spell({"device": device, **self._keywords}))
        try:
            if self._model_path is None:
                self._session = _core.Session.parse(self._model_bytes, options)
            else:
                self._session = _core.Session.open(os.fsencode(self._model_path), options)
        except _core.Error as error:
            raise _errors.of_loading(error) from None
        self._ordinal = int(self._session.device().partition(":")[2] or -1)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._input_types = {name: dtype for name, dtype, _ in self._session.inputs()}
        # NumPy takes microseconds to name a type, so those that it knows are compared as objects.
        self._numpy_types = {name: np.dtype(t) for name, t in self._input_types.items() if t != "bfloat16"}
        self._output_places = {name: i for i, (name, _, _) in enumerate(self._session.outputs())}

    def get_inputs(self) -> list[NodeArg]:
        return [self._node_arg(*info) for info in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._node_arg(*info) for info in self._session.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session.metadata())

    def get_providers(self) -> list[str]:
        return [_CPU if self._session.device() == "cpu" else _CUDA]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {
            name: {} if name == _CPU else {"device_id": str(self._ordinal)} for name in self.get_providers()
        }

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        device = self._device_for(providers, provider_options)
        if device != self._session.device():
            self._open(device)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def end_profiling(self) -> str:
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    disable_fallback = enable_fallback = set_ep_dynamic_options = ignore

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding._targets:
            raise _errors.InvalidArgument("no output is bound")
        iobinding._deliver(self.run_with_ort_values(list(iobinding._targets), iobinding._inputs, run_options))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        self._check(output_names, input_dict_ort_values, run_options)
        inputs = [input_dict_ort_values[name]._for(self._ordinal) for name in self._input_types]
        return [OrtValue(output) for output in self._run(output_names, inputs, as_numpy=False)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback` from another thread with the outputs, `user_data` and an error's message or ""."""

        def work() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except _core.Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Gives the named outputs, or all.

        They are NumPy arrays, unless an input comes through DLPack from another library, such as PyTorch or
        CuPy: then they are that library's, and on the GPU if an input is.
        """
        self._check(output_names, input_feed, run_options)
        library = None
        inputs: list[object] = []
        for name in self._input_types:
            value = input_feed[name]
            if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
                inputs.append(self._from_numpy(name, value))
            elif isinstance(value, OrtValue):
                inputs.append(value.numpy())
            else:
                inputs.append(self._from_dlpack(name, value))
                if library is None or value.__dlpack_device__()[0] == _DLPACK_CUDA:
                    library = _library_of(value)

        outputs = self._run(output_names, inputs, library is None)
        return outputs if library is None else [library.from_dlpack(output) for output in outputs]

    def _check(self, output_names: Sequence[str] | None, inputs: Mapping[str, Any], run_options: Any) -> None:
        if inputs.keys() != self._input_types.keys():
            raise _errors.InvalidName(
                f"the inputs given are {list(inputs)}, but the model takes {list(self._input_types)}"
            )
        if output_names and not all(name in self._output_places for name in output_names):
            raise _errors.InvalidName(
                f"the outputs asked for are {output_names}, but the model has {list(self._output_places)}"
            )
        if run_options is not None and getattr(run_options, "terminate", False):
            raise _errors.Fail("the run was not started, since its options say to terminate")

    def _run(self, output_names: Sequence[str] | None, inputs: list[Any], as_numpy: bool) -> list[Any]:
        try:
            outputs = self._session.run(inputs, as_numpy)
        except _core.Error as error:
            raise _errors.of_running(error) from None
        return [outputs[self._output_places[name]] for name in output_names] if output_names else outputs

    def _node_arg(self, name: str, dtype: str, shape: list[int | str | None]) -> NodeArg:
        return NodeArg(name, onnx_type(dtype), [self._dimensions.get(size, size) for size in shape])

    def _from_numpy(self, name: str, value: Any) -> np.ndarray:
        expected = self._numpy_types.get(name)
        array = np.asarray(value, dtype=expected if isinstance(value, list) else None, order="C")
        if expected is None or array.dtype != expected:
            raise _errors.InvalidArgument(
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
            raise _errors.InvalidArgument(f"input '{name}' is on a GPU, but the session runs on the CPU")
        # The library makes the session's stream wait for the work that writes the tensor.
        return value.__dlpack__(stream=self._session.stream())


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
                warnings.warn(message, stacklevel=4)
            return "cpu"
        if name in (_CUDA, _TENSORRT) and (_core.gpu_count() or _CPU not in names):
            return f"cuda:{settings.get('device_id', 0)}"
    raise ValueError(f"the providers are {names}, but Darter has only {_CUDA} and {_CPU}")
