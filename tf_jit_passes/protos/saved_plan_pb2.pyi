from tf_jit_passes.protos import options_pb2 as _options_pb2
from tf_jit_passes.protos import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SavedPlan(_message.Message):
    __slots__ = ("format_version", "options", "decisions")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    options: _options_pb2.Options
    decisions: _containers.RepeatedCompositeFieldContainer[Decision]
    def __init__(self, format_version: _Optional[int] = ..., options: _Optional[_Union[_options_pb2.Options, _Mapping]] = ..., decisions: _Optional[_Iterable[_Union[Decision, _Mapping]]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("fingerprint", "answers", "untouched", "shapes", "step", "withdrawals")
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    UNTOUCHED_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWALS_FIELD_NUMBER: _ClassVar[int]
    fingerprint: str
    answers: _containers.RepeatedCompositeFieldContainer[_plan_pb2.Answer]
    untouched: bool
    shapes: _containers.RepeatedCompositeFieldContainer[ShapeSet]
    step: str
    withdrawals: _containers.RepeatedCompositeFieldContainer[_plan_pb2.Withdrawal]
    def __init__(self, fingerprint: _Optional[str] = ..., answers: _Optional[_Iterable[_Union[_plan_pb2.Answer, _Mapping]]] = ..., untouched: bool = ..., shapes: _Optional[_Iterable[_Union[ShapeSet, _Mapping]]] = ..., step: _Optional[str] = ..., withdrawals: _Optional[_Iterable[_Union[_plan_pb2.Withdrawal, _Mapping]]] = ...) -> None: ...

class ShapeSet(_message.Message):
    __slots__ = ("inputs", "requests")
    class Input(_message.Message):
        __slots__ = ("name", "sizes", "least")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SIZES_FIELD_NUMBER: _ClassVar[int]
        LEAST_FIELD_NUMBER: _ClassVar[int]
        name: str
        sizes: _containers.RepeatedScalarFieldContainer[int]
        least: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., sizes: _Optional[_Iterable[int]] = ..., least: _Optional[_Iterable[int]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[ShapeSet.Input]
    requests: int
    def __init__(self, inputs: _Optional[_Iterable[_Union[ShapeSet.Input, _Mapping]]] = ..., requests: _Optional[int] = ...) -> None: ...
