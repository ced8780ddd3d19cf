"""The arithmetic of one matrix multiplication or convolution, from its shapes."""

from math import prod

from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.reduce.inside import Inside, Shape

_PRODUCTS = ("matmul", "mm", "bmm", "numpy.matmul", "numpy.dot")
_PRODUCTS_WITH_BIAS = ("addmm", "baddbmm")
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_BACKWARD_PRODUCTS = ("MmBackward0", "BmmBackward0")
_BACKWARD_PRODUCTS_WITH_BIAS = ("AddmmBackward0", "BaddbmmBackward0")
# These are mostly matrix multiplications too, though we do not count their operations.
_FUSED = (
    "conv_transpose?d scaled_dot_product_attention ScaledDotProduct*Backward* einsum numpy.einsum"
    " tensordot numpy.tensordot lstm gru rnn_* *_cell *RnnLayerBackward* bilinear"
    " _native_multi_head_attention _transformer_encoder_layer_fwd"
)


def is_arithmetic(inside: Inside | None) -> bool:
    """Whether it is a matrix multiplication or a convolution, forward or backward."""
    name = inside.operator if inside and inside.operator else ""
    counted = (
        *("linear", *_PRODUCTS, *_PRODUCTS_WITH_BIAS, *_CONVOLUTIONS),
        *(*_BACKWARD_PRODUCTS, *_BACKWARD_PRODUCTS_WITH_BIAS, "ConvolutionBackward0"),
    )
    return name in counted or matches(_FUSED, name)


def flops(inside: Inside) -> float | None:
    """A multiplication and an addition count as two. `None` if the shapes do not say."""
    name, shapes = inside.operator, inside.shapes
    if name == "linear":
        return _linear(*_first(shapes, 2))
    if name in _PRODUCTS:
        return _product(*_first(shapes, 2))
    if name in _PRODUCTS_WITH_BIAS:
        return _product(*_first(shapes[1:], 2))
    if name in _CONVOLUTIONS:
        data, weight = _first(shapes, 2)
        return _convolution(_convolved(data, weight, inside.options), weight)
    if name in _BACKWARD_PRODUCTS:
        return _product_backward(*_first(shapes, 3))
    if name in _BACKWARD_PRODUCTS_WITH_BIAS:
        return _product_backward(*_first((*shapes[:1], *shapes[2:]), 3))
    if name == "ConvolutionBackward0":
        result, data, weight = _first(shapes, 3)
        each = _convolution(result, weight)
        return each * (2 if data else 1) if each else None
    return None


def _first(shapes: tuple[Shape | None, ...], count: int) -> list[Shape | None]:
    return [*shapes, *[None] * count][:count]


def _linear(data: Shape | None, weight: Shape | None) -> float | None:
    if not data or not weight or data[-1] != weight[-1]:
        return None
    return 2.0 * prod(data[:-1]) * prod(weight)


def _product(left: Shape | None, right: Shape | None) -> float | None:
    if not left or not right:
        return None
    left = left if len(left) > 1 else (1, *left)
    right = right if len(right) > 1 else (*right, 1)
    if left[-1] != right[-2]:
        return None
    # The leading dimensions are broadcast against each other, from the last.
    width = max(len(left), len(right))
    batches = zip(*((1,) * (width - len(one)) + one[:-2] for one in (left, right)), strict=True)
    return 2.0 * prod(map(max, batches)) * left[-2] * left[-1] * right[-1]


def _product_backward(
    result: Shape | None, left: Shape | None, right: Shape | None
) -> float | None:
    """Each gradient that is computed costs what the forward product did."""
    inner = [shape[axis] for shape, axis in ((left, -1), (right, -2)) if shape and len(shape) > 1]
    return 2.0 * prod(result) * sum(inner) if result and inner else None


def _convolution(result: Shape | None, weight: Shape | None) -> float | None:
    # A transposed convolution has its channels the other way round.
    if not result or not weight or len(result) != len(weight) or result[1] != weight[0]:
        return None
    return 2.0 * prod(result) * prod(weight[1:])


def _convolved(
    data: Shape | None, weight: Shape | None, options: tuple[Shape, ...]
) -> Shape | None:
    """The shape of the result. `options` begin with the stride, the padding and the dilation."""
    if not data or not weight or len(data) != len(weight) or len(options) < 3:
        return None
    axes = len(data) - 2
    if any(len(option) not in (1, axes) for option in options[:3]):  # as for padding="same"
        return None
    strides, paddings, dilations = (option * (axes // len(option)) for option in options[:3])
    if not all(strides):
        return None
    sizes = (
        (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, padding, dilation in zip(
            data[2:], weight[2:], strides, paddings, dilations, strict=True
        )
    )
    return (data[0], weight[0], *sizes)
