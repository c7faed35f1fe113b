"""ONNX Runtime's options. Most have no effect here, and exist so that its programs run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum


class GraphOptimizationLevel(IntEnum):
    """Accepted and ignored: a graph is always optimised."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted and ignored: threads share each kernel."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only the first three have an effect. 0 threads means every core."""

    intra_op_num_threads: int = 0
    numerics: str = "fast"
    hints: Mapping[str, int] | None = None
    _: KW_ONLY
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Has no effect."""

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Has no effect. `hints` tunes the code for a size."""


@dataclass(kw_only=True)
class RunOptions:
    """Accepted and ignored."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Has no effect."""


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect: nothing is logged."""
