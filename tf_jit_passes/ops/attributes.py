"""The names of the attributes that steer compilation: TensorFlow's, and our own."""

from collections.abc import Mapping

from tensorflow.core.framework.attr_value_pb2 import AttrValue

ALREADY_CLUSTERED = "_XlaAlreadyClustered"
CLUSTER = "_XlaCluster"
COMPILE = "_XlaCompile"
COMPILE_ID = "_xla_compile_id"
CONSTANT_INPUTS = "_XlaCompileTimeConstantInputs"
GRAPPLER_KEEPS = "_grappler_do_not_remove"
INFERRED_SHAPES = "_xla_inferred_shapes"
INTERNAL_SCOPE = "_XlaInternalScope"
LOWER_CONTROL_FLOW = "_lower_using_switch_merge"
MUST_COMPILE = "_XlaMustCompile"
NO_INLINE = "_noinline"
OUTPUT_SHAPES = "_output_shapes"
OUTSIDE_COMPILATION = "_xla_outside_compilation"
PROPAGATE_CONSTANTS = "_xla_propagate_compile_time_consts"
SCOPE = "_XlaScope"

# Those of outside compilation. docs/outside-compilation.md says what each holds.
CONNECTED_FROM_COMPUTATION = "_xla_connected_from_xla_computation"
CONNECTED_TO_COMPUTATION = "_xla_connected_to_xla_computation"
CONTROL_DEPENDENCIES = "_xla_control_dependencies_within_xla_cluster"
IS_LIFTED_ARG = "_xla_is_lifted_arg"
IS_PLACEHOLDER_FOR_ARG = "_xla_is_placeholder_for_arg"
LIFTED_ARG_GROUP = "_xla_lifted_arg_oc"
ORIGINAL_NODE = "_xla_oc_to_oc_node_name"
ORIGINAL_OUTPUT = "_xla_oc_to_oc_src_output"
OUTSIDE_INPUTS = "_xla_oc_inputs"
# Ends the name of a group that we have named, and not the user.
UNNAMED_GROUP = "@auto"

# Like `_XlaCompile=true`, except that TensorFlow does not compile a node that we leave out.
REQUESTED = "_tf_jit_passes_requested"
# On a copy of weights that a lowering reads, and on the IdentityN that hands it on beside the original.
PREPARED = "_tf_jit_passes_prepared"
# On a product that reads int8 or bfloat16 weights, until it is spelled out. See passes/precision.
NARROW = "_tf_jit_passes_narrow"
# On the node that stands for one of our clusters. It holds the cluster's name.
ENCAPSULATED = "_tf_jit_passes_cluster"
# On the call of an original function. It holds those that Grappler may call instead.
EXCHANGED_FOR = "_tf_jit_passes_exchanged_for"

TRUE = AttrValue(b=True)
# Those of a function with `jit_compile`. On a call or its function, either one prevents inlining.
JIT_COMPILE = {MUST_COMPILE: TRUE, NO_INLINE: TRUE}


def is_true(attrs: Mapping[str, AttrValue], *names: str) -> bool:
    """Whether any of these attributes is there and true."""
    return any(name in attrs and attrs[name].b for name in names)
