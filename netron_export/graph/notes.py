"""The keys of ``NodeDesc.notes``. They are written to exported files, so they never change."""

SOURCE_TYPE = "source_type"  # the framework's own spelling of the operation
DOMAIN = "domain"  # of an ONNX operator that is not a standard one
NAMES = "tensor_names"  # all that a program may call an input or output, where there are several
BITS = "bits"  # the width that a quantizer's constant operands state
OPSET = "opset"  # only on an ONNX operator whose meaning or defaults depend on it
FILL = "fill"  # the number that a ConstantOfShape repeats
MODULE = "module"  # dotted, where the source keeps the hierarchy outside the name
RANGE_AXES = "range_axes"  # along which the scales of an activation's quantizer differ
REORDERED = "reordered"  # the constant inputs that are transposed on their way, where no shape shows it
USED_BITS = "used_bits"  # 7 or 8: how many of their 8 bits the weights use, where that was looked at
RELU = "relu"  # on a layer whose output is named after a Relu that a quantizer removed

STATUS = "quantization"
WEIGHT_TYPE = "weight_type"
NUMBER_FORMAT = "number_format"  # only where the weight's type does not say it
SCALE_TYPE = "scale_type"
PER_TENSOR = "per_tensor"
SCALE_AXES = "scale_axes"  # of the weight as its layer gets it
ZERO_POINT_AXES = "zero_point_axes"  # only where they are not those of the scales
INPUT_RANGE = "input_range"  # only where it is dynamic
LEVELS = "weight_levels"
FORMULA = "decompression"  # only where it is not (q - z) * s
ORIGIN = "scheme_from"  # what told the scheme, where it was not a plain chain
TENSOR_TYPE = "tensor_type"  # the file's own name for the scheme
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
        SCALE_AXES,
        ZERO_POINT_AXES,
        INPUT_RANGE,
        LEVELS,
        FORMULA,
        ORIGIN,
        TENSOR_TYPE,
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
SHARE = "share_of_kl"  # in per cent, as it is estimated for a checkpoint
TIME = "time_us"
PRECISION = "runtime_precision"
KERNEL = "kernel"
FUSED = "original_layers"
EXEC_ORDER = "exec_order"
UNPACKING_TIME = "unpacking_us"  # the part of the time in which other kernels prepare this one's weights
IN_FLOAT = "ran_in_float"  # the quantized layers that this kernel computes in float
NEVER_RAN = "never_ran"  # in a graph's `view`: it was compiled with counters, and they are empty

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
OF_A_DIFF = "of_a_diff"  # in a graph's view, since the picture of an empty diff has no marks to tell it by
