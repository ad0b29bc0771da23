from tf_jit_passes.protos import options_pb2 as _options_pb2
from tf_jit_passes.protos import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NOT_VERIFIED: _ClassVar[Verdict]
    SAME: _ClassVar[Verdict]
    DIFFERENT: _ClassVar[Verdict]
NOT_VERIFIED: Verdict
SAME: Verdict
DIFFERENT: Verdict

class Report(_message.Message):
    __slots__ = ("format_version", "tensorflow_version", "options", "plan", "cluster_count", "compiled_share", "reasons", "serving_flag", "guesses", "samples_compiled_share", "notes", "fuel_used", "ranges", "shapes_without_gain", "verification", "tuning", "next_step")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    TENSORFLOW_VERSION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_COUNT_FIELD_NUMBER: _ClassVar[int]
    COMPILED_SHARE_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    SERVING_FLAG_FIELD_NUMBER: _ClassVar[int]
    GUESSES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_COMPILED_SHARE_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    FUEL_USED_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    SHAPES_WITHOUT_GAIN_FIELD_NUMBER: _ClassVar[int]
    VERIFICATION_FIELD_NUMBER: _ClassVar[int]
    TUNING_FIELD_NUMBER: _ClassVar[int]
    NEXT_STEP_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    tensorflow_version: str
    options: _options_pb2.Options
    plan: _plan_pb2.Plan
    cluster_count: int
    compiled_share: float
    reasons: _containers.RepeatedCompositeFieldContainer[ReasonSummary]
    serving_flag: str
    guesses: _containers.RepeatedCompositeFieldContainer[Guess]
    samples_compiled_share: float
    notes: _containers.RepeatedScalarFieldContainer[str]
    fuel_used: int
    ranges: _containers.RepeatedCompositeFieldContainer[SizeRange]
    shapes_without_gain: _containers.RepeatedScalarFieldContainer[str]
    verification: Verification
    tuning: Tuning
    next_step: NextStep
    def __init__(self, format_version: _Optional[int] = ..., tensorflow_version: _Optional[str] = ..., options: _Optional[_Union[_options_pb2.Options, _Mapping]] = ..., plan: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ..., cluster_count: _Optional[int] = ..., compiled_share: _Optional[float] = ..., reasons: _Optional[_Iterable[_Union[ReasonSummary, _Mapping]]] = ..., serving_flag: _Optional[str] = ..., guesses: _Optional[_Iterable[_Union[Guess, _Mapping]]] = ..., samples_compiled_share: _Optional[float] = ..., notes: _Optional[_Iterable[str]] = ..., fuel_used: _Optional[int] = ..., ranges: _Optional[_Iterable[_Union[SizeRange, _Mapping]]] = ..., shapes_without_gain: _Optional[_Iterable[str]] = ..., verification: _Optional[_Union[Verification, _Mapping]] = ..., tuning: _Optional[_Union[Tuning, _Mapping]] = ..., next_step: _Optional[_Union[NextStep, _Mapping]] = ...) -> None: ...

class SizeRange(_message.Message):
    __slots__ = ("input", "least", "most")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    LEAST_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    input: str
    least: _containers.RepeatedScalarFieldContainer[int]
    most: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[str] = ..., least: _Optional[_Iterable[int]] = ..., most: _Optional[_Iterable[int]] = ...) -> None: ...

class NextStep(_message.Message):
    __slots__ = ("flag", "why")
    FLAG_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    flag: str
    why: str
    def __init__(self, flag: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class Tuning(_message.Message):
    __slots__ = ("candidates", "ending", "seconds", "timings", "speedup")
    class Ending(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ALL_TRIED: _ClassVar[Tuning.Ending]
        OUT_OF_TIME: _ClassVar[Tuning.Ending]
        INTERRUPTED: _ClassVar[Tuning.Ending]
    ALL_TRIED: Tuning.Ending
    OUT_OF_TIME: Tuning.Ending
    INTERRUPTED: Tuning.Ending
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    SPEEDUP_FIELD_NUMBER: _ClassVar[int]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    ending: Tuning.Ending
    seconds: float
    timings: _containers.RepeatedCompositeFieldContainer[Timing]
    speedup: float
    def __init__(self, candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., ending: _Optional[_Union[Tuning.Ending, str]] = ..., seconds: _Optional[float] = ..., timings: _Optional[_Iterable[_Union[Timing, _Mapping]]] = ..., speedup: _Optional[float] = ...) -> None: ...

class Candidate(_message.Message):
    __slots__ = ("name", "outcome", "speedup", "detail")
    class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NOT_FASTER: _ClassVar[Candidate.Outcome]
        KEPT: _ClassVar[Candidate.Outcome]
        OVERTAKEN: _ClassVar[Candidate.Outcome]
        REJECTED: _ClassVar[Candidate.Outcome]
    NOT_FASTER: Candidate.Outcome
    KEPT: Candidate.Outcome
    OVERTAKEN: Candidate.Outcome
    REJECTED: Candidate.Outcome
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    SPEEDUP_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    name: str
    outcome: Candidate.Outcome
    speedup: float
    detail: str
    def __init__(self, name: _Optional[str] = ..., outcome: _Optional[_Union[Candidate.Outcome, str]] = ..., speedup: _Optional[float] = ..., detail: _Optional[str] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("call", "untouched_microseconds", "tuned_microseconds", "share")
    CALL_FIELD_NUMBER: _ClassVar[int]
    UNTOUCHED_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    TUNED_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    call: str
    untouched_microseconds: float
    tuned_microseconds: float
    share: float
    def __init__(self, call: _Optional[str] = ..., untouched_microseconds: _Optional[float] = ..., tuned_microseconds: _Optional[float] = ..., share: _Optional[float] = ...) -> None: ...

class ReasonSummary(_message.Message):
    __slots__ = ("reason", "node_count", "share", "ops")
    REASON_FIELD_NUMBER: _ClassVar[int]
    NODE_COUNT_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    reason: _plan_pb2.Reason
    node_count: int
    share: float
    ops: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, reason: _Optional[_Union[_plan_pb2.Reason, str]] = ..., node_count: _Optional[int] = ..., share: _Optional[float] = ..., ops: _Optional[_Iterable[str]] = ...) -> None: ...

class Guess(_message.Message):
    __slots__ = ("input", "shape", "is_compiled")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    IS_COMPILED_FIELD_NUMBER: _ClassVar[int]
    input: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    is_compiled: bool
    def __init__(self, input: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., is_compiled: bool = ...) -> None: ...

class Verification(_message.Message):
    __slots__ = ("format_version", "verdict", "checks", "cluster_count", "clusters_run", "culprit", "max_error")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_COUNT_FIELD_NUMBER: _ClassVar[int]
    CLUSTERS_RUN_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FIELD_NUMBER: _ClassVar[int]
    MAX_ERROR_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    verdict: Verdict
    checks: _containers.RepeatedCompositeFieldContainer[Check]
    cluster_count: int
    clusters_run: int
    culprit: str
    max_error: float
    def __init__(self, format_version: _Optional[int] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., checks: _Optional[_Iterable[_Union[Check, _Mapping]]] = ..., cluster_count: _Optional[int] = ..., clusters_run: _Optional[int] = ..., culprit: _Optional[str] = ..., max_error: _Optional[float] = ...) -> None: ...

class Check(_message.Message):
    __slots__ = ("name", "verdict", "detail", "calls", "differences", "rejected_samples", "accuracies")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCES_FIELD_NUMBER: _ClassVar[int]
    REJECTED_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    ACCURACIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    verdict: Verdict
    detail: str
    calls: int
    differences: _containers.RepeatedCompositeFieldContainer[Difference]
    rejected_samples: str
    accuracies: _containers.RepeatedCompositeFieldContainer[Accuracy]
    def __init__(self, name: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., detail: _Optional[str] = ..., calls: _Optional[int] = ..., differences: _Optional[_Iterable[_Union[Difference, _Mapping]]] = ..., rejected_samples: _Optional[str] = ..., accuracies: _Optional[_Iterable[_Union[Accuracy, _Mapping]]] = ...) -> None: ...

class Accuracy(_message.Message):
    __slots__ = ("tensor", "error", "cosine", "same_top_choice")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    COSINE_FIELD_NUMBER: _ClassVar[int]
    SAME_TOP_CHOICE_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    error: float
    cosine: float
    same_top_choice: float
    def __init__(self, tensor: _Optional[str] = ..., error: _Optional[float] = ..., cosine: _Optional[float] = ..., same_top_choice: _Optional[float] = ...) -> None: ...

class Difference(_message.Message):
    __slots__ = ("tensor", "absolute", "relative", "allowed")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    ABSOLUTE_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    absolute: float
    relative: float
    allowed: float
    def __init__(self, tensor: _Optional[str] = ..., absolute: _Optional[float] = ..., relative: _Optional[float] = ..., allowed: _Optional[float] = ...) -> None: ...
