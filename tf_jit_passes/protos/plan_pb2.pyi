from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    INTERFACE: _ClassVar[Reason]
    NO_KERNEL: _ClassVar[Reason]
    CHANGES_MEANING: _ClassVar[Reason]
    UNSWEPT: _ClassVar[Reason]
    DATA_DEPENDENT_SHAPE: _ClassVar[Reason]
    CONTROL_FLOW: _ClassVar[Reason]
    REF_VARIABLE: _ClassVar[Reason]
    TENSOR_LIST: _ClassVar[Reason]
    USER_CHOICE: _ClassVar[Reason]
    RUNS_ONCE: _ClassVar[Reason]
    DEVICE: _ClassVar[Reason]
    CONSTANT: _ClassVar[Reason]
    FASTER_IN_TENSORFLOW: _ClassVar[Reason]
    NO_GAIN: _ClassVar[Reason]
    TOO_SMALL: _ClassVar[Reason]
    OUT_OF_FUEL: _ClassVar[Reason]
    DECLUSTERED: _ClassVar[Reason]
    COMPILATION_FAILED: _ClassVar[Reason]
    ALREADY_COMPILED: _ClassVar[Reason]
    OUTSIDE_COMPILATION: _ClassVar[Reason]
    WITHDRAWN: _ClassVar[Reason]
    SHOWS_PADDING: _ClassVar[Reason]
REASON_UNSPECIFIED: Reason
INTERFACE: Reason
NO_KERNEL: Reason
CHANGES_MEANING: Reason
UNSWEPT: Reason
DATA_DEPENDENT_SHAPE: Reason
CONTROL_FLOW: Reason
REF_VARIABLE: Reason
TENSOR_LIST: Reason
USER_CHOICE: Reason
RUNS_ONCE: Reason
DEVICE: Reason
CONSTANT: Reason
FASTER_IN_TENSORFLOW: Reason
NO_GAIN: Reason
TOO_SMALL: Reason
OUT_OF_FUEL: Reason
DECLUSTERED: Reason
COMPILATION_FAILED: Reason
ALREADY_COMPILED: Reason
OUTSIDE_COMPILATION: Reason
WITHDRAWN: Reason
SHOWS_PADDING: Reason

class Plan(_message.Message):
    __slots__ = ("format_version", "clusters", "left_out", "rewrites", "answers", "untouched", "fingerprint", "withdrawals", "layers")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    REWRITES_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    UNTOUCHED_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWALS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    clusters: _containers.RepeatedCompositeFieldContainer[Cluster]
    left_out: _containers.RepeatedCompositeFieldContainer[LeftOut]
    rewrites: _containers.RepeatedCompositeFieldContainer[Rewrite]
    answers: _containers.RepeatedCompositeFieldContainer[Answer]
    untouched: bool
    fingerprint: str
    withdrawals: _containers.RepeatedCompositeFieldContainer[Withdrawal]
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    def __init__(self, format_version: _Optional[int] = ..., clusters: _Optional[_Iterable[_Union[Cluster, _Mapping]]] = ..., left_out: _Optional[_Iterable[_Union[LeftOut, _Mapping]]] = ..., rewrites: _Optional[_Iterable[_Union[Rewrite, _Mapping]]] = ..., answers: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., untouched: bool = ..., fingerprint: _Optional[str] = ..., withdrawals: _Optional[_Iterable[_Union[Withdrawal, _Mapping]]] = ..., layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("key", "node", "op", "shape", "precision", "reason", "error_alone", "is_uncompiled", "weights_hash", "kernel")
    KEY_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ERROR_ALONE_FIELD_NUMBER: _ClassVar[int]
    IS_UNCOMPILED_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_HASH_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    key: str
    node: str
    op: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    precision: str
    reason: str
    error_alone: float
    is_uncompiled: bool
    weights_hash: str
    kernel: str
    def __init__(self, key: _Optional[str] = ..., node: _Optional[str] = ..., op: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., precision: _Optional[str] = ..., reason: _Optional[str] = ..., error_alone: _Optional[float] = ..., is_uncompiled: bool = ..., weights_hash: _Optional[str] = ..., kernel: _Optional[str] = ...) -> None: ...

class Withdrawal(_message.Message):
    __slots__ = ("action", "op", "node", "difference")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    action: str
    op: str
    node: str
    difference: str
    def __init__(self, action: _Optional[str] = ..., op: _Optional[str] = ..., node: _Optional[str] = ..., difference: _Optional[str] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("kind", "detail", "answer")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    kind: str
    detail: str
    answer: str
    def __init__(self, kind: _Optional[str] = ..., detail: _Optional[str] = ..., answer: _Optional[str] = ...) -> None: ...

class Rewrite(_message.Message):
    __slots__ = ("kind", "detail", "graph", "nodes")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    kind: str
    detail: str
    graph: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kind: _Optional[str] = ..., detail: _Optional[str] = ..., graph: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class Cluster(_message.Message):
    __slots__ = ("name", "graph", "nodes", "device", "shapes", "estimated_plain_microseconds", "estimated_compiled_microseconds", "checked_nodes", "relaxed_nodes", "has_loop", "pads_batch")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_PLAIN_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_COMPILED_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    CHECKED_NODES_FIELD_NUMBER: _ClassVar[int]
    RELAXED_NODES_FIELD_NUMBER: _ClassVar[int]
    HAS_LOOP_FIELD_NUMBER: _ClassVar[int]
    PADS_BATCH_FIELD_NUMBER: _ClassVar[int]
    name: str
    graph: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    device: str
    shapes: _containers.RepeatedScalarFieldContainer[str]
    estimated_plain_microseconds: float
    estimated_compiled_microseconds: float
    checked_nodes: _containers.RepeatedScalarFieldContainer[str]
    relaxed_nodes: _containers.RepeatedScalarFieldContainer[str]
    has_loop: bool
    pads_batch: bool
    def __init__(self, name: _Optional[str] = ..., graph: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., shapes: _Optional[_Iterable[str]] = ..., estimated_plain_microseconds: _Optional[float] = ..., estimated_compiled_microseconds: _Optional[float] = ..., checked_nodes: _Optional[_Iterable[str]] = ..., relaxed_nodes: _Optional[_Iterable[str]] = ..., has_loop: bool = ..., pads_batch: bool = ...) -> None: ...

class LeftOut(_message.Message):
    __slots__ = ("graph", "node", "op", "reason", "detail", "estimated_microseconds")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    graph: str
    node: str
    op: str
    reason: Reason
    detail: str
    estimated_microseconds: float
    def __init__(self, graph: _Optional[str] = ..., node: _Optional[str] = ..., op: _Optional[str] = ..., reason: _Optional[_Union[Reason, str]] = ..., detail: _Optional[str] = ..., estimated_microseconds: _Optional[float] = ...) -> None: ...
