"""Where Tensorkiln differs from TensorFlow's CPU kernels on purpose."""

# Words with which a CPU kernel refuses arguments that its op's definition allows.
KERNEL_LIMITS = [
    "only support",
    "not yet support",
    "not supported",
    "input_min must be a scalar",  # QuantizeAndDequantize along an axis
    "Axis: -1 Input Dimensions: 0",  # QuantizeAndDequantizeV3 of a scalar
    "received empty tensor",  # MaxPool3DGradGrad
    "Invalid input first dimension. Found 0",  # Reverse
    "output size: -1",  # SplitV in one part
    "Unsupported data type",
    "Unsupported dtype",
    "0 was not less than 0",  # MirrorPadGrad of an empty axis
    "cannot be converted to a boolean",  # ToBool of a complex number
    "Unhandled input dimensions: 0",  # Where of a scalar
    "Inner dimension should be greater than zero",  # some sparse optimisers
]

# Invalid arguments that a kernel does not notice: a pattern for its op, and one for Tensorkiln's error.
UNCHECKED = [
    ("AvgPool.*Grad", "(`grad` must have shape|`ksize` must hold positive)"),
    ("Conv(3D)?", "(features cannot be split|filter must have rank)"),  # when the result is empty
    ("Resource.*Apply.*", "must have rank 0"),
    ("(Deq|Q)uantize.*", "`axis` must be -1 or an axis"),
    ("ResourceScatter.*", "`updates` must be a scalar or have shape"),
    ("MatrixDiag.*", "`padding_value` must have rank 0"),
    ("Bincount", "`weights` must be empty or have shape"),
]
