"""Our count of a call's arithmetic, against PyTorch's own counter."""

import random

import pytest

from mlprobe.analyzers.costs.arithmetic import flops, is_arithmetic
from mlprobe.analyzers.reduce.inside import Inside
from tests.harness import require_module


@pytest.fixture(scope="module")
def torch():
    require_module("torch")
    import torch.utils.flop_counter

    return torch


def counted(torch, call):
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        result = call()
    return result, counter.get_total_flops()


def check(torch, name, inputs, call, options=()):
    shapes = tuple(tuple(tensor.shape) for tensor in inputs)
    result, forward = counted(torch, call)
    assert flops(Inside(operator=name, shapes=shapes, options=options)) == forward
    return result


def check_backward(torch, result, inputs):
    node = result.grad_fn.name()
    shapes = [tuple(t.shape) if t.requires_grad else None for t in (result, *inputs)]
    _, backward = counted(torch, lambda: result.sum().backward())
    inside = Inside(operator=node, shapes=tuple(shapes), backward=True)
    assert is_arithmetic(inside) and flops(inside) == backward


@pytest.mark.parametrize("seed", range(8))
def test_products_count_as_pytorch_counts_them(torch, seed):
    draw = random.Random(seed)
    batch, rows, inner, columns = (draw.randint(1, 9) for _ in range(4))

    def tensor(*shape, learns=True):
        return torch.ones(shape, requires_grad=learns)

    data, weight = tensor(batch, rows, inner), tensor(columns, inner)
    check(torch, "linear", [data, weight], lambda: torch.nn.functional.linear(data, weight))
    left, right = tensor(2, 1, rows, inner), tensor(batch, inner, columns)
    check(torch, "matmul", [left, right], lambda: left @ right)
    pair = tensor(batch, rows, inner, learns=seed % 2 == 0), tensor(batch, inner, columns)
    check_backward(torch, check(torch, "bmm", pair, lambda: torch.bmm(*pair)), pair)
    three = tensor(columns), tensor(rows, inner, learns=seed % 2 == 0), tensor(inner, columns)
    check_backward(torch, check(torch, "addmm", three, lambda: torch.addmm(*three)), three)


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_count_as_pytorch_counts_them(torch, seed):
    draw = random.Random(seed)
    stride, padding, dilation, kernel = (draw.randint(least, 3) for least in (1, 0, 1, 1))
    data = torch.ones(2, 3, draw.randint(8, 12), draw.randint(8, 12), requires_grad=seed % 2 == 0)
    weight = torch.ones(draw.randint(1, 5), 3, kernel, kernel, requires_grad=True)
    options = (stride,), (padding, padding), (dilation,), (1,)

    def convolve():
        return torch.conv2d(data, weight, None, stride, padding, dilation)

    check_backward(torch, check(torch, "conv2d", [data, weight], convolve, options), [data, weight])


@pytest.mark.parametrize(
    "inside",
    [
        Inside(operator="linear"),
        Inside(operator="matmul", shapes=((4, 3), (5, 2))),
        Inside(operator="conv2d", shapes=((1, 3, 8, 8), (4, 3, 3, 3)), options=((1,), (), (1,))),
        Inside(operator="ConvolutionBackward0", shapes=((1, 4, 8, 8), (1, 3, 8, 8), None)),
        Inside(operator="scaled_dot_product_attention", shapes=((1, 2, 8, 4),) * 3),
    ],
)
def test_shapes_that_do_not_say_give_no_count(inside):
    assert is_arithmetic(inside) and flops(inside) is None
