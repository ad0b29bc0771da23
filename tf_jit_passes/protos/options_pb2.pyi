from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Options(_message.Message):
    __slots__ = ("format_version", "device", "passes", "cost_model", "fuel", "clustering", "min_cluster_size", "max_cluster_size", "relaxed", "trainable", "any_shape", "verify", "pad_batch", "freeze", "xla", "tune", "budget", "intra_op_threads", "inter_op_threads", "callers", "warm_up", "warm_up_with_samples", "precision", "max_error")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    COST_MODEL_FIELD_NUMBER: _ClassVar[int]
    FUEL_FIELD_NUMBER: _ClassVar[int]
    CLUSTERING_FIELD_NUMBER: _ClassVar[int]
    MIN_CLUSTER_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_CLUSTER_SIZE_FIELD_NUMBER: _ClassVar[int]
    RELAXED_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    ANY_SHAPE_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    PAD_BATCH_FIELD_NUMBER: _ClassVar[int]
    FREEZE_FIELD_NUMBER: _ClassVar[int]
    XLA_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    INTRA_OP_THREADS_FIELD_NUMBER: _ClassVar[int]
    INTER_OP_THREADS_FIELD_NUMBER: _ClassVar[int]
    CALLERS_FIELD_NUMBER: _ClassVar[int]
    WARM_UP_FIELD_NUMBER: _ClassVar[int]
    WARM_UP_WITH_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    MAX_ERROR_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    device: str
    passes: _containers.RepeatedScalarFieldContainer[str]
    cost_model: bool
    fuel: int
    clustering: bool
    min_cluster_size: int
    max_cluster_size: int
    relaxed: bool
    trainable: bool
    any_shape: bool
    verify: bool
    pad_batch: bool
    freeze: bool
    xla: bool
    tune: bool
    budget: float
    intra_op_threads: int
    inter_op_threads: int
    callers: int
    warm_up: bool
    warm_up_with_samples: bool
    precision: str
    max_error: float
    def __init__(self, format_version: _Optional[int] = ..., device: _Optional[str] = ..., passes: _Optional[_Iterable[str]] = ..., cost_model: bool = ..., fuel: _Optional[int] = ..., clustering: bool = ..., min_cluster_size: _Optional[int] = ..., max_cluster_size: _Optional[int] = ..., relaxed: bool = ..., trainable: bool = ..., any_shape: bool = ..., verify: bool = ..., pad_batch: bool = ..., freeze: bool = ..., xla: bool = ..., tune: bool = ..., budget: _Optional[float] = ..., intra_op_threads: _Optional[int] = ..., inter_op_threads: _Optional[int] = ..., callers: _Optional[int] = ..., warm_up: bool = ..., warm_up_with_samples: bool = ..., precision: _Optional[str] = ..., max_error: _Optional[float] = ...) -> None: ...
