"""ONNX Runtime's option classes. docs/onnxruntime.md says which settings have an effect."""

from __future__ import annotations

import enum
from typing import Any

from darter import _errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def ignore(*arguments: Any, **keywords: Any) -> None:
    """Accepted, and without effect."""


class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise _errors.Fail(f"the options have no entry '{key}'")
        return self._entries[key]


class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry


class SessionOptions(_Options):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry
    add_free_dimension_override_by_denotation = register_custom_ops_library = ignore
    add_provider_for_devices = set_provider_selection_policy = set_provider_selection_policy_delegate = ignore
    set_ep_context_data_read_func = clear_ep_context_data_read_func = set_load_cancellation_flag = ignore

    def __init__(self) -> None:
        super().__init__()
        self._dimensions: dict[str, int] = {}
        self._providers: list[tuple[str, dict[str, Any]]] = []

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def add_provider(self, name: str, options: dict[str, Any]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_initializer(self, *arguments: Any) -> None:
        # To ignore this would run the model with other weights than the caller's.
        raise _errors.NotImplemented("Darter takes weights only from the model: save them into its file")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer
