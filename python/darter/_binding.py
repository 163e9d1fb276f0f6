"""ONNX Runtime's OrtValue and IOBinding: tensors that stay where they are, and are named by their address."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from darter import _core, _errors

_HOST = -1
# By their numbers in TensorProto.
_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
}
_TYPES[16] = "bfloat16"

_gpu = functools.cache(_core.Gpu)


def onnx_type(dtype: str) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype, dtype) })"


def _type_name(element_type: Any) -> str:
    return (
        _TYPES.get(element_type, f"type {element_type}")
        if isinstance(element_type, int)
        else np.dtype(element_type).name
    )


def _ordinal(device_type: str, device_id: int | None) -> int:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise _errors.InvalidArgument(f"the device type is '{device_type}', but must be 'cpu' or 'cuda'")
    return _HOST if device_type == "cpu" else max(device_id or 0, 0)


def _wait_for_libraries(device: int) -> None:
    """An address does not say which stream writes to it."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.current_stream(device).synchronize()
    if cupy := sys.modules.get("cupy"):
        with cupy.cuda.Device(device):
            cupy.cuda.get_current_stream().synchronize()


class OrtValue:
    """A dense tensor in the memory of the host or of a GPU."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self._address, self._dtype, self._shape, self._device = _core.locate(tensor)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls(np.asarray(numpy_obj, order="C"))._on(_ordinal(device_type, device_id))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return cls._allocate(_type_name(element_type), list(shape), _ordinal(device_type, device_id))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        if hasattr(data, "is_contiguous") and not data.is_contiguous():
            raise _errors.InvalidArgument("the tensor is not dense: make it contiguous")
        return cls(data)

    @classmethod
    def _allocate(cls, dtype: str, shape: list[int], device: int) -> OrtValue:
        return cls(np.empty(shape, dtype) if device == _HOST else _gpu(device).allocate(dtype, shape))

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._tensor.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self._device == _HOST else "cuda"

    def shape(self) -> list[int]:
        return list(self._shape)

    def data_type(self) -> str:
        return onnx_type(self._dtype)

    def element_type(self) -> int:
        return next(number for number, name in _TYPES.items() if name == self._dtype)

    def tensor_size_in_bytes(self) -> int:
        return (
            math.prod(self._shape)
            * np.dtype(self._dtype.removeprefix("b") if self._dtype == "bfloat16" else self._dtype).itemsize
        )

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def numpy(self) -> np.ndarray:
        tensor = self._on(_HOST)._tensor
        return tensor if isinstance(tensor, np.ndarray) else np.from_dlpack(tensor)

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        if source._dtype != self._dtype or math.prod(source._shape) != math.prod(self._shape):
            raise _errors.InvalidArgument(
                f"cannot write {source._dtype} {source._shape} into a tensor of {self._dtype} {self._shape}"
            )
        device, size = max(self._device, source._device), self.tensor_size_in_bytes()
        if device == _HOST:
            ctypes.memmove(self._address, source._address, size)
        elif size:
            _wait_for_libraries(device)
            _gpu(device).copy(self._address, source._address, size)

    def _on(self, device: int) -> OrtValue:
        if device == self._device:
            return self
        copy = OrtValue._allocate(self._dtype, self._shape, device)
        copy.update_inplace(self)
        return copy

    def _for(self, device: int) -> Any:
        """As a session on that device can read it."""
        if self._device == _HOST:
            return self._tensor
        _wait_for_libraries(self._device)
        return self._on(device)._tensor


def _at(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    return OrtValue(
        _core.tensor_at(address, _type_name(element_type), list(shape), _ordinal(device_type, device_id))
    )


class IOBinding:
    """The inputs and outputs of InferenceSession.run_with_iobinding."""

    def __init__(self, session: Any) -> None:
        self._input_names = [port.name for port in session.get_inputs()]
        self._output_names = [port.name for port in session.get_outputs()]
        self._inputs: dict[str, OrtValue] = {}
        # A tensor to write into, or the device on which to leave a new one.
        self._targets: dict[str, OrtValue | int] = {}
        self._outputs: list[OrtValue] = []

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[_checked(name, self._input_names, "input")] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _at(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[_checked(name, self._output_names, "output")] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[_checked(name, self._output_names, "output")] = _ordinal(device_type, device_id)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, _at(device_type, device_id, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [output.numpy().copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs, and returns when its outputs are complete."""

    synchronize_outputs = synchronize_inputs

    def _deliver(self, results: list[OrtValue]) -> None:
        self._outputs = []
        for (name, target), result in zip(self._targets.items(), results):
            if isinstance(target, int):
                self._outputs.append(result._on(target))
                continue
            if target.shape() != result.shape():
                raise _errors.InvalidArgument(
                    f"the output '{name}' has the shape {result.shape()}, but is bound to {target.shape()}"
                )
            target.update_inplace(result)
            self._outputs.append(target)


def _checked(name: str, names: list[str], role: str) -> str:
    if name not in names:
        raise _errors.InvalidName(f"the model has no {role} '{name}', but {names}")
    return name
