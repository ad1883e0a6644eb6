"""The classes of ONNX's own ops. A recipe writes `Elementwise` for ELEMENTWISE, and so on."""

from __future__ import annotations

TABLE: dict[str, tuple[frozenset[str], str]] = {}  # by the name that recipes use: its ops, and what they share


def _class(name: str, meaning: str, own: str, *included: frozenset[str]) -> frozenset[str]:
    TABLE[name] = frozenset(own.split()).union(*included), meaning
    return TABLE[name][0]


ACTIVATION = _class(
    "Activation",
    "A curve that is applied to each value",
    """Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid Sigmoid Tanh Softplus Softsign
    Shrink Clip""",
)
UNARY = _class(
    "Unary",
    "Each result comes from the same place of the first input. Any other input is one number",
    """Identity Cast Not BitwiseNot Neg Abs Sign Floor Ceil Round Sqrt Reciprocal Exp Log Erf IsNaN IsInf Sin Cos Tan
    Asin Acos Atan Sinh Cosh Asinh Acosh Atanh""",
    ACTIVATION,
)
ARITHMETIC = _class("Arithmetic", "Of several numbers", "Add Sub Mul Div Pow Mod Min Max Sum Mean")
COMPARISON = _class("Comparison", "Of two numbers", "Equal Less Greater LessOrEqual GreaterOrEqual")
LOGIC = _class("Logic", "Of two truth values, or of their bits", "And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift")
BROADCASTING = _class(
    "Broadcasting",
    "Each result comes from the same place of several inputs, which are lined up from the back",
    "Where PRelu",
    ARITHMETIC,
    COMPARISON,
    LOGIC,
)
ELEMENTWISE = _class("Elementwise", "Unary or Broadcasting", "", UNARY, BROADCASTING)
COMMUTATIVE = _class(
    "Commutative",
    "The order of the inputs makes no difference",
    "Add Mul And Or Xor Equal Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor",
)
RESHAPING = _class("Reshaping", "The same values in the same order", "Identity Reshape Flatten Squeeze Unsqueeze")
LOOKUP = _class("Lookup", "Values of the first input, at the indices in the second", "Gather GatherElements GatherND")
REARRANGING = _class(
    "Rearranging",
    "Values of the first input, or of all for Concat, and nothing else",
    "Transpose Slice Split Concat Expand Tile DepthToSpace SpaceToDepth",
    RESHAPING,
    LOOKUP,
)
SUMMING = _class(
    "Summing", "A sum along `axes`, perhaps of squares", "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare"
)
REDUCTION = _class(
    "Reduction",
    "One value for all along `axes`",
    "ReduceMax ReduceMin ReduceProd ReduceLogSum ReduceLogSumExp",
    SUMMING,
)
POOL = _class("Pool", "One value for each window", "MaxPool AveragePool LpPool")
GLOBAL_POOL = _class("GlobalPool", "One value for each map", "GlobalMaxPool GlobalAveragePool GlobalLpPool")
CONVOLUTION = _class("Convolution", "Weights for each window", "Conv ConvTranspose ConvInteger QLinearConv DeformConv")
RECURRENT = _class("Recurrent", "A layer that goes through a sequence", "LSTM GRU RNN")
WEIGHTED = _class(
    "Weighted",
    "Sums of products of an input and, mostly, a weight",
    "MatMul MatMulInteger QLinearMatMul Gemm Einsum Attention",
    CONVOLUTION,
    RECURRENT,
)
NORMALIZATION = _class(
    "Normalization",
    "Scaled by statistics of the input itself",
    """LayerNormalization RMSNormalization InstanceNormalization GroupNormalization LpNormalization LRN
    MeanVarianceNormalization""",
)
QUANTIZER = _class("Quantizer", "To whole numbers, or back", "QuantizeLinear DequantizeLinear")
MEASURING = _class("Measuring", "It reads the shape of its input, and none of the values", "Shape Size")
SELECTING = _class(
    "Selecting", "The size of its result depends on the values", "NonZero Compress NonMaxSuppression Unique"
)
RANDOM = _class(
    "Random",
    "Other results in each run",
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial",
)
SATURATING = _class("Saturating", "Within -1 and 1, even for an infinity", "Sigmoid HardSigmoid Tanh Softsign Erf Sign")
NOT_NEGATIVE = _class(
    "NotNegative",
    "Never below 0",
    "Abs Relu Exp Sqrt Sigmoid HardSigmoid Softplus Softmax Hardmax ReduceL1 ReduceL2 ReduceSumSquare",
)
ORDERING = _class(
    "Ordering",
    "It picks values by their size. ONNX leaves open what it makes of NaN",
    "Max Min Relu Clip Sign Hardmax ArgMax ArgMin TopK ReduceMax ReduceMin MaxPool GlobalMaxPool NonMaxSuppression",
)
