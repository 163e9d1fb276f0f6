"""A module that passes for onnxruntime, so that other people's packages run their models with Darter."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import importlib.util
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darter import _core, _errors, session
from darter._options import Precision, spell
from darter._session_options import ExecutionOrder, ignore
from darter.session import _CPU, _CUDA, _TENSORRT, Provider

# The release whose interface this follows. Packages compare it with the oldest that they support.
_VERSION = "1.22.0"
_NAME = "onnxruntime"
_WITHOUT_EFFECT = [
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "preload_dlls",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
_RAISED = ["Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented"]
_NEVER_RAISED = ["EPFail", "EngineError", "ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation"]
_NEVER_RAISED += ["DeviceReset", "NoModel", "NotFound", "RuntimeException"]

_choice: dict[str, Any] = {}


class InferenceSession(session.InferenceSession):
    """As in ONNX Runtime, the CPU stands behind whatever providers are asked for."""

    def __init__(self, path_or_bytes: Any, *arguments: Any, **keywords: Any) -> None:
        known = {
            name: keywords[name]
            for name in ("sess_options", "providers", "provider_options")
            if name in keywords
        }
        super().__init__(path_or_bytes, *arguments, **known, precision=_choice["precision"])

    def get_providers(self) -> list[str]:
        return list(dict.fromkeys([*super().get_providers(), _CPU]))

    def _device_for(
        self, providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
    ) -> str:
        if _choice["device"] or not providers:
            return _choice["device"] or "auto"
        return session._device_for([*providers, _CPU], options and [*options, {}])


class _TypeHelper:
    """All that optimum needs of ONNX Runtime's tools to run a model."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        name = ort_type.removeprefix("tensor(").removesuffix(")")
        return np.dtype("float32" if name == "float" else name).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(
            importlib.import_module("torch"), np.dtype(_TypeHelper.ort_type_to_numpy_type(ort_type)).name
        )


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._name = name

    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: {self._name}\nVersion: {_VERSION}\n"
            if filename == "METADATA"
            else None
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Distributions:
    """Packages ask for ONNX Runtime's distribution by name, and some install it if it seems to be missing."""

    @staticmethod
    def find_spec(*arguments: Any) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[_Distribution]:
        name = re.sub(r"[-_.]+", "-", getattr(context, "name", None) or "").lower()
        if name == _NAME or (name == f"{_NAME}-gpu" and _core.gpu_count()):
            yield _Distribution(name)


def _add_module(name: str, members: Mapping[str, Any], folders: Sequence[str] = ()) -> None:
    spec = importlib.machinery.ModuleSpec(name, None, origin=__file__)
    spec.submodule_search_locations = list(folders)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members, __file__=__file__)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _members() -> dict[str, Any]:
    members = {name: getattr(session, name) for name in session.__all__ if name != "load_plugin"}
    return (
        members
        | dict.fromkeys(_WITHOUT_EFFECT, ignore)
        | {
            "InferenceSession": InferenceSession,
            "ExecutionOrder": ExecutionOrder,
            "SessionIOBinding": session.IOBinding,
            "get_all_providers": lambda: [_TENSORRT, _CUDA, _CPU],
            "get_build_info": lambda: f"Darter {_core.__version__}",
            "get_ep_devices": list,
            "get_version_string": lambda: _VERSION,
        }
    )


def replace_onnxruntime(*, device: str | None = None, precision: Precision | None = None) -> None:
    """Makes `import onnxruntime` give Darter from now on, whether or not ONNX Runtime is installed.

    `device` overrides the providers that packages ask for, and `precision` applies to all their sessions.
    """
    _core.Options(
        spell({"device": device, "precision": precision})
    )  # A wrong value fails here, not in a package.
    replaced = bool(_choice)
    _choice.update(device=device, precision=precision)
    if replaced:
        return
    members = _members()
    errors = {name: getattr(_errors, name) for name in _RAISED}
    errors |= {name: type(name, (_core.Error,), {}) for name in _NEVER_RAISED}
    installed = importlib.util.find_spec(_NAME)
    if imported := sys.modules.get(_NAME):
        vars(imported).update(members)
        message = (
            "onnxruntime is already imported, so a name that was taken from it still means ONNX Runtime's"
        )
        warnings.warn(f"{message}: call replace_onnxruntime() before the other imports", stacklevel=2)

    # ONNX Runtime's tools, such as its quantiser, are plain Python, and can still come from its folder.
    folders = (installed and installed.submodule_search_locations) or []
    _add_module(_NAME, members | {"__version__": _VERSION}, folders)
    _add_module(f"{_NAME}.capi", {})
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        _add_module(f"{_NAME}.capi.{name}", members | errors | {"Session": InferenceSession})
    if not folders:
        _add_module(f"{_NAME}.transformers", {})
        _add_module(f"{_NAME}.transformers.io_binding_helper", {"TypeHelper": _TypeHelper})
    sys.meta_path.append(_Distributions())
