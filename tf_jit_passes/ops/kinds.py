"""Families of ops, by what they do to a graph's structure and state."""


def ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


PLACEHOLDERS = ops("Placeholder PlaceholderV2")
# What a caller may supply.
FEEDS = PLACEHOLDERS | ops("PlaceholderWithDefault _Arg")
ENDS = FEEDS | ops("_Retval")

CALLS = ops("PartitionedCall StatefulPartitionedCall")
LOOPS = ops("While StatelessWhile")
CONDITIONALS = ops("If StatelessIf Case StatelessCase")
FUNCTIONAL = CALLS | LOOPS | CONDITIONALS
BATCH_FUNCTION = "BatchFunction"

SWITCHES = ops("Switch RefSwitch _SwitchN")
MERGES = ops("Merge RefMerge _XlaMerge")
ENTERS = ops("Enter RefEnter")
EXITS = ops("Exit RefExit")
NEXT_ITERATIONS = ops("NextIteration RefNextIteration")
RECEIVES = ops("_Recv _HostRecv Recv")
DATAFLOW_CONTROL = SWITCHES | MERGES | ENTERS | EXITS | NEXT_ITERATIONS | ops("LoopCond ControlTrigger")

# Output i is input i.
IDENTITIES = ops("Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot GuaranteeConst")
# They read a tensor's shape and never its contents.
SHAPE_READERS = ops("Shape ShapeN Rank Size")
# They only rearrange the elements of their inputs, apart from the constant ones.
ELEMENT_MOVERS = ops("Pack Unpack ConcatV2 StridedSlice Slice GatherV2 Reshape Squeeze ExpandDims Cast")
# They do not count towards a cluster's size.
TRIVIAL = ops("Const Identity")

VARIABLE_READS = ops("ReadVariableOp ResourceGather ResourceGatherNd VarIsInitializedOp VariableShape")
COUNTER_UPDATES = ops("AssignAddVariableOp AssignSubVariableOp")
STATE_SETTERS = ops("""Assign AssignVariableOp InitializeTable InitializeTableV2 InitializeTableFromTextFile
    InitializeTableFromTextFileV2 LookupTableImport LookupTableImportV2""")
INITIAL_VALUES = ops("RestoreV2 RandomUniform RandomStandardNormal TruncatedNormal")
# Their one result is random, and has the shape that their first input states.
DRAWS = ops("""RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniform StatelessRandomNormal
    StatelessTruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2""")
# They write into their input, so constants that look alike are not interchangeable.
IN_PLACE = ops("InplaceUpdate InplaceAdd InplaceSub")

# The two ends of a pipeline stage. One waits for the other without an edge to show it.
STAGE_PUTS = ops("Stage MapStage OrderedMapStage QueueEnqueueV2 QueueEnqueueManyV2")
STAGE_GETS = ops("""Unstage MapUnstage MapUnstageNoKey OrderedMapUnstage OrderedMapUnstageNoKey
    QueueDequeueV2 QueueDequeueManyV2 QueueDequeueUpToV2""")

# Their outputs have regular shapes that no shape function knows.
PYTHON_CALLS = ops("PyFunc PyFuncStateless EagerPyFunc")
# They accept every value of their one input.
NEVER_FAILING = ops("""AsString EncodeBase64 StringLength StringStrip StringToHashBucket
    StringToHashBucketFast StringToHashBucketStrong""")
TPU_PROGRAMS = ops("TPUExecute TPUExecuteAndUpdateVariables TPUReplicateMetadata TPUPartitionedCall")
BATCH_NORMS = ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
# XLA asks for these inputs as constants, but does without them where the result's shape is fixed.
WINDOW_POSITIONS = {"Slice": ("begin",), "StridedSlice": ("begin", "end")}
# Their second input is a position in the first, and the valid positions have no gaps.
INDEXERS = ops("Gather GatherV2 ResourceGather Slice StridedSlice TensorListGetItem TensorListSetItem")
# The sizes of their results depend on the values of their inputs, and never exceed the inputs' by much.
NO_LARGER_THAN_INPUTS = ops("BroadcastGradientArgs ListDiff Unique Where")
