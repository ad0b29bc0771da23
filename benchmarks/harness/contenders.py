"""The ways of running a workload that we compare."""

import importlib.util
from dataclasses import dataclass, replace

# How a converter's last line starts when the model is beyond it.
DOES_NOT_CONVERT = "it does not convert"
FLOAT32 = "float32"


@dataclass(frozen=True)
class Contender:
    """What a user of this mode changes, starting from plain TensorFlow."""

    name: str
    xla_flags: str = ""  # the value of TF_XLA_FLAGS
    jit_compile: bool = False
    rewrites: bool = False  # `optimize` for a saved model, `tf_jit_passes.function` for a training step
    freezes: bool = False  # `--freeze`, which means nothing to a training step
    tunes: bool | None = None  # True for `--tune`, and False for `--no-tune`
    compiles: bool = True  # False for `--no-xla`
    precision: str = FLOAT32
    plugin: bool = False  # `tf_jit_passes.enable()`
    # The class that runs it. The module of another runtime, which only serves, is also its converter.
    runner: str = "benchmarks.harness.tensorflow_runner:TensorFlowRunner"
    packages: tuple[str, ...] = ()  # what another runtime needs

    @property
    def is_timed(self) -> bool:
        """Whether it decides by timing, which needs the machine to itself."""
        return self.rewrites and self.tunes is not False


PLAIN = Contender("plain")
COPY = Contender("copy")  # plain again: how far it lands from plain is the run's noise
JIT_COMPILE = Contender("jit_compile", jit_compile=True)
STOCK = [
    PLAIN,
    JIT_COMPILE,
    Contender("auto", xla_flags="--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"),
    Contender("fusible", xla_flags="--tf_xla_auto_jit=fusible --tf_xla_cpu_global_jit"),
]
TUNED = Contender("tuned", rewrites=True, freezes=True, tunes=True)
# From the least that a user gives us to the most.
OURS = [
    Contender("no_xla", rewrites=True, freezes=True, compiles=False),
    Contender("plugin", plugin=True),
    Contender("estimated", rewrites=True, freezes=True, tunes=False),
    Contender("ours", rewrites=True),
    Contender("frozen", rewrites=True, freezes=True),
    TUNED,
]
OPENVINO = Contender(
    "openvino", runner="benchmarks.harness.openvino_runner:OpenVinoRunner", packages=("openvino",)
)
ONNX_RUNTIME = Contender(
    "onnxruntime",
    runner="benchmarks.harness.onnxruntime_runner:OnnxRuntimeRunner",
    packages=("onnxruntime", "tf2onnx"),
)
# What a user could run instead of ours.
PEERS = [*STOCK, OPENVINO, ONNX_RUNTIME]
# These change the results, so they run only when they are named, and count as nobody's peer.
NARROW = [
    *(Contender(name, rewrites=True, freezes=True, precision=name) for name in ("bfloat16", "int8")),
    replace(ONNX_RUNTIME, name="onnxruntime_int8", precision="int8"),
]

CONTENDERS = {contender.name: contender for contender in [PLAIN, COPY, *STOCK, *OURS, *PEERS, *NARROW]}
INSTALLED = [name for name, each in CONTENDERS.items() if all(map(importlib.util.find_spec, each.packages))]
DEFAULT_MODES = [name for name in INSTALLED if CONTENDERS[name] not in NARROW]
