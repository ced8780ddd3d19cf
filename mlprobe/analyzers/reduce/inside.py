"""What a sample showed beneath its Python frames: the module, the operator and its tensors."""

from dataclasses import dataclass

from mlprobe.recording.reader import Recording

Shape = tuple[int, ...]
_FLAGS = {0: False, 1: True}


@dataclass(frozen=True, slots=True)
class Inside:
    """`None` is what could not be read, or does not apply."""

    # As in the `named_modules` of the outermost module, whose own name is empty.
    module: str | None = None
    module_class: str | None = None
    model: str | None = None  # the class of that outermost module
    # Such as `linear`, `AddmmBackward0` or `numpy.linalg.lstsq`.
    operator: str | None = None
    backward: bool = False
    # Of a call's tensors, in order. For autograd's operators, of the gradient that comes in, and
    # then of the gradient for each input of the forward call: `None` where it computes none.
    # Empty where they were not read, or vary too much to be kept.
    shapes: tuple[Shape | None, ...] = ()
    dtypes: tuple[str | None, ...] = ()
    # A convolution's positional stride, padding, dilation and groups.
    options: tuple[Shape, ...] = ()
    device: str | None = None
    # A dtype, or "off". The `dtypes` of a forward call are from before autocast's casts.
    autocast: str | None = None
    # Not read for autograd's operators, or within an `autograd.Function` such as a compiled model.
    # An optimizer's step also turns gradients off.
    grad: bool | None = None
    training: bool | None = None
    # Of the module's first positional input, in its forward pass.
    input_shape: Shape | None = None
    input_dtype: str | None = None
    # The native function that the operator was most often seen in, and its library.
    symbol: str | None = None
    library: str | None = None


def insides_of(recording: Recording) -> dict[int, Inside]:
    """By the serial number of each stack that has one."""
    insides = {}
    seen = recording["native_symbols"].groupby(["inside", "library", "symbol"])["count"].sum()
    # The last of each is the most often seen. One sample alone may be of the next operator.
    native = {
        inside: (library, symbol)
        for inside, library, symbol in seen[seen > 1].sort_values(kind="stable").index
    }
    for row in recording["insides"].to_dict("records"):
        library, symbol = native.get(row["inside"], (None, None))
        insides[row["inside"]] = Inside(
            module=row["module"] if row["model"] else None,
            module_class=row["module_class"] or None,
            model=row["model"] or None,
            operator=row["operator"] or None,
            backward=bool(row["backward"]),
            shapes=tuple(None if shape is None else tuple(shape) for shape in row["shapes"]),
            dtypes=tuple(dtype or None for dtype in row["dtypes"]),
            options=tuple(map(tuple, row["options"])),
            device=row["device"] or None,
            autocast=row["autocast"] or None,
            grad=_FLAGS.get(row["grad"]),
            training=_FLAGS.get(row["training"]),
            input_shape=tuple(row["input_shape"]) if row["input_dtype"] else None,
            input_dtype=row["input_dtype"] or None,
            symbol=symbol or None,
            library=library,
        )
    pairs = recording["stack_insides"][["stack", "inside"]].to_numpy().tolist()
    return {stack: insides[inside] for stack, inside in pairs}
