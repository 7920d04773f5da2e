"""The keys of ``NodeDesc.notes``. They are written to exported files, so they never change."""

SOURCE_TYPE = "source_type"  # the framework's own spelling of the operation
DOMAIN = "domain"  # of an ONNX operator that is not a standard one
NAMES = "tensor_names"  # all that a program may call an input or output, where there are several
BITS = "bits"  # the width that a quantizer's constant operands state
MODULE = "module"  # dotted, where the source keeps the hierarchy outside the name

STATUS = "quantization"
WEIGHT_TYPE = "weight_type"
NUMBER_FORMAT = "number_format"  # only where the weight's type does not say it
SCALE_TYPE = "scale_type"
PER_TENSOR = "per_tensor"
LEVELS = "weight_levels"
FORMULA = "decompression"  # only where it is not (q - z) * s
ORIGIN = "scheme_from"  # what told the scheme, where it was not a plain chain
GROUP_SIZE = "group_size"
SYMMETRIC = "symmetric"
ACTIVATION_BITS = "activation_bits"  # only where the status does not say them
ASSUMED = "assumed"  # what the source does not record and the status takes for granted
OF_STATUS = frozenset(
    {
        STATUS,
        WEIGHT_TYPE,
        NUMBER_FORMAT,
        SCALE_TYPE,
        PER_TENSOR,
        LEVELS,
        FORMULA,
        ORIGIN,
        GROUP_SIZE,
        SYMMETRIC,
        ACTIVATION_BITS,
        ASSUMED,
    }
)

PARTITION = "partition"
CLUSTER = "cluster"
BACKEND = "backend"

METRIC = "metric"  # the user's own number
OWN_DB = "own_db"
TIME = "time_us"
PRECISION = "runtime_precision"
KERNEL = "kernel"
FUSED = "original_layers"
EXEC_ORDER = "exec_order"

# On the Parameter and Result nodes of a body.
OUTER_INPUT = "from_input"
OUTER_OUTPUT = "to_output"  # positions, separated by commas
SLICING = "slicing"
PURPOSE = "purpose"
BACK_EDGE_TO = "back_edge_to"
BACK_EDGE_FROM = "back_edge_from"

STUB = "cut"
CHANGE = "change"
CHANGE_DETAIL = "change_detail"
CHANGE_BRIEF = "change_brief"  # short enough for a header
