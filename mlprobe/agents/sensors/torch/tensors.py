"""The shapes and types of PyTorch's tensors and NumPy's arrays. Any read may raise a `TORN`."""

import math
import struct
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.python.cpython.values import Class, Values

Shape = tuple[int, ...]

# By `c10::ScalarType` and `c10::DeviceType`, whose numbers are part of PyTorch's file format.
DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    8: "complex32",
    9: "complex64",
    10: "complex128",
    11: "bool",
    12: "qint8",
    13: "quint8",
    14: "qint32",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
DEVICES = {0: "cpu", 1: "cuda", 6: "hip", 9: "xla", 12: "xpu", 13: "mps", 14: "meta"}
_TENSOR_BASES = frozenset({"torch._C.TensorBase", "torch._C._TensorBase"})
INLINE_DIMENSIONS, MOST_DIMENSIONS = 5, 32
# What follows a `TensorImpl`'s pointer to its Python object: the number of dimensions, five sizes,
# five strides, the offset in its storage, the number of elements, dtype, device, dispatch keys.
_FIELDS = struct.Struct("=QQ5q5qqqHBbB3xQ")
_DIMENSIONS_AT, _COUNT_AT, _TYPES_END = 8, 104, 117  # among those
_TWO_WORDS = struct.Struct("=QQ")
_HEAD = struct.Struct("=4Q")  # of any object. Its second word is its class
_MOST_REMEMBERED = 4096
_ARRAY = struct.Struct("=24xi4xQ16xQ")  # the number of dimensions, their address, its dtype
_SCALAR_TYPE = 16
_MASK_ITEM_BYTES = {"int64": 8, "int32": 4, "uint8": 1, "bool": 1}
_COUNTER_ITEMS = {
    "float32": struct.Struct("=f"),
    "float64": struct.Struct("=d"),
    "int32": struct.Struct("=i"),
    "int64": struct.Struct("=q"),
}
_LARGEST_MASK_BYTES = 1 << 20
_FLOAT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
# So many numbers at each of these places, which follow no tensor's rows.
_GLIMPSED, _GLIMPSED_PARTS = 512, (0.113, 0.379, 0.617, 0.883)
# PyTorch's losses leave out this label unless they are told of another.
_IGNORED_LABEL, _MOST_LABELS = struct.pack("=q", -100), 1 << 14


class Tensor(NamedTuple):
    shape: Shape
    dtype: str
    device: str


class Padding(NamedTuple):
    """Counts of a mask's elements."""

    elements: int = 0
    padded: int = 0
    beyond_longest: int = 0  # in the columns that are padding in every row


class Layout(NamedTuple):
    """In bytes. A word before `meta`, a `TensorImpl` points at its storage, and that at data."""

    impl: int  # in the Python object
    meta: int  # the `TensorImpl`'s pointer to what autograd knows of it
    owner: int  # its pointer back to the Python object


_LAYOUTS = (Layout(16, 24, 48), Layout(16, 24, 56), Layout(24, 24, 56), Layout(24, 32, 64))


def is_tensor(kind: Class) -> bool:
    return not _TENSOR_BASES.isdisjoint(kind.bases)


def is_array(kind: Class) -> bool:
    return "numpy.ndarray" in kind.bases


def is_plausible(shape: Shape) -> bool:
    """An address that was taken for a size is larger than this."""
    return math.prod(filter(None, shape)) < 1 << 40


class Tensors:
    """A tensor is believed only if it points back at its object, and its sizes give its count."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._interpreter = values.interpreter
        self.layout: Layout | None = None
        self.misfits = 0  # the tensors that fitted no layout
        # By type of device: the bit of its autocast among the dispatch keys.
        self.autocast_bits: dict[int, int] = {}
        self._known: dict[bytes, Tensor] = {}  # by the fields that describe them

    def identify(self, address: int) -> tuple[Class, Tensor | None]:
        """Any object's class, and the tensor if it is one. Quick for one like an earlier one."""
        read, layout = self._interpreter.read, self.layout
        head = _HEAD.unpack(read(address, _HEAD.size))
        kind = self._values.class_at(head[1])
        if _TENSOR_BASES.isdisjoint(kind.bases):
            return kind, None
        if not layout:
            return kind, self.tensor(address)
        fields = read(head[layout.impl // 8] + layout.owner, _FIELDS.size)
        owner, count = _TWO_WORDS.unpack_from(fields)
        if owner & -2 != address or count > INLINE_DIMENSIONS:
            return kind, self.tensor(address)
        key = fields[_DIMENSIONS_AT : _DIMENSIONS_AT + 8 + 8 * count] + fields[_COUNT_AT:_TYPES_END]
        if not (tensor := self._known.get(key)):
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            unpacked = _FIELDS.unpack(fields)
            tensor = self._described(address, self._shape(address, unpacked), unpacked)
            self._known[key] = tensor
        return kind, tensor

    def impl(self, tensor: int) -> int:
        """The address of its `TensorImpl`."""
        return self._interpreter.word(tensor + self._layout_of(tensor).impl)

    def autograd_meta(self, tensor: int) -> int:
        return self._interpreter.word(self.impl(tensor) + self._layout_of(tensor).meta)

    def tensor(self, address: int) -> Tensor:
        return self._described(address, *self._checked(address, self._layout_of(address)))

    def _described(self, address: int, shape: Shape, fields: tuple[int, ...]) -> Tensor:
        dtype, device, index, has_device, keys = fields[-5:]
        if has_device != 1 or device not in DEVICES:
            return Tensor(shape, DTYPES.get(dtype, ""), "")
        if device not in self.autocast_bits and self._values.class_of(address).name == "Parameter":
            # Of a plain tensor's keys, autocast's is the highest.
            self.autocast_bits[device] = keys.bit_length() - 1
        name = DEVICES[device] if index < 0 else f"{DEVICES[device]}:{index}"
        return Tensor(shape, DTYPES.get(dtype, ""), name)

    def float_bytes(self, address: int) -> int:
        """0 for a tensor of another type, which can have no gradient."""
        shape, dtype, _ = self.tensor(address)
        return math.prod(shape) * _FLOAT_BYTES.get(dtype, 0)

    def version_address(self, tensor: int) -> int:
        """Where PyTorch counts the writes to it, in four bytes."""
        layout = self._layout_of(tensor)
        self._checked(tensor, layout)
        return self._interpreter.word(self.impl(tensor) + layout.meta + 16) + layout.meta - 8

    def version_at(self, place: int) -> int:
        """The count of writes at a `version_address`."""
        return int.from_bytes(self._interpreter.read(place, 4), "little")

    def whole_number(self, tensor: int) -> int | None:
        """The value of a tensor that is a counter. `None` unless it is one number on the CPU."""
        layout = self._layout_of(tensor)
        offset, count, dtype, device = self._checked(tensor, layout)[1][12:16]
        item = _COUNTER_ITEMS.get(DTYPES.get(dtype, ""))
        if not item or count != 1 or DEVICES.get(device) != "cpu":
            return None
        address = self._data(tensor, layout) + offset * item.size
        (number,) = item.unpack(self._interpreter.read(address, item.size))
        if number < 0 or number != int(number):
            raise ValueError("not a count")
        return int(number)

    def array(self, address: int) -> Tensor:
        values = self._values
        count, sizes, dtype = _ARRAY.unpack(self._interpreter.read(address, _ARRAY.size))
        if not 0 <= count <= MOST_DIMENSIONS or "numpy.dtype" not in values.class_of(dtype).bases:
            raise ValueError("not an array")
        shape = tuple(values.words(sizes, count)) if count else ()
        if not is_plausible(shape):
            raise ValueError("not an array")
        scalar = values.class_at(self._interpreter.word(dtype + _SCALAR_TYPE))
        return Tensor(shape, scalar.name.removeprefix("numpy.").rstrip("_"), "cpu")

    def is_channels_last(self, address: int) -> bool:
        """Whether a batch of images, or a convolution's weight, has its channels side by side."""
        shape, fields = self._checked(address, self._layout_of(address))
        return len(shape) == 4 and shape[1] > 1 and shape[2] * shape[3] > 1 and fields[8] == 1

    def padding_in(self, address: int, mark: int) -> Padding | None:
        """Of a plain mask whose elements are `mark` at the padding. Only these totals are kept."""
        shape, dtype, device = self.tensor(address)
        layout = self._layout_of(address)
        fields = self._checked(address, layout)[1]
        strides, (offset, count) = fields[7:9], fields[12:14]
        width = _MASK_ITEM_BYTES.get(dtype, 0)
        is_plain = device == "cpu" and len(shape) == 2 and strides == (shape[1], 1)
        if not is_plain or not 0 < count * width <= _LARGEST_MASK_BYTES:
            return None
        data = self._data(address, layout)
        content = self._interpreter.read(data + offset * width, count * width)
        flags = content[::width]
        if flags.count(1) + content.count(0) != len(content):
            return None
        rows, columns = shape
        padding_row = int.from_bytes(bytes([mark]) * columns)
        used = 0
        for start in range(0, count, columns):
            used |= int.from_bytes(flags[start : start + columns]) ^ padding_row
        return Padding(count, flags.count(mark), rows * (columns - used.bit_count()))

    def ignored_among(self, address: int) -> tuple[int, int]:
        """How many labels of a plain vector were read, and how many of them a loss ignores."""
        shape, dtype, device = self.tensor(address)
        layout = self._layout_of(address)
        fields = self._checked(address, layout)[1]
        stride, offset, width = fields[7], fields[12], len(_IGNORED_LABEL)
        if (len(shape), stride, dtype, device) != (1, 1, "int64", "cpu"):
            return 0, 0
        count = min(shape[0], _MOST_LABELS)
        content = self._interpreter.read(
            self._data(address, layout) + offset * width, count * width
        )
        return count, content.count(_IGNORED_LABEL)

    def glimpse(self, address: int) -> bytes:
        """A few stretches of a dense tensor's numbers. Empty unless it is on the CPU."""
        layout = self._layout_of(address)
        shape, fields = self._checked(address, layout)
        strides, (offset, count, dtype, device) = fields[7:12], fields[12:16]
        width = _FLOAT_BYTES.get(DTYPES.get(dtype, ""))
        if not width or DEVICES.get(device) != "cpu" or not 0 < len(shape) <= INLINE_DIMENSIONS:
            return b""
        if (
            sum((size - 1) * stride for size, stride in zip(shape, strides, strict=False)) + 1
            != count
        ):
            return b""  # it is a view with gaps or repeats, or is sparse already
        data, length = self._data(address, layout) + offset * width, min(count, _GLIMPSED)
        starts = {int(part * (count - length)) for part in _GLIMPSED_PARTS}
        read = self._interpreter.read
        return b"".join(read(data + start * width, length * width) for start in sorted(starts))

    def _data(self, tensor: int, layout: Layout) -> int:
        word = self._interpreter.word
        return word(word(self.impl(tensor) + layout.meta - 8) + layout.meta - 8)

    def _layout_of(self, tensor: int) -> Layout:
        if not self.layout:
            for layout in _LAYOUTS:
                try:
                    shape, _ = self._checked(tensor, layout)
                except TORN:
                    continue
                if math.prod(shape) > 1:  # ones and zeros could be anything
                    self.layout = layout
                return layout
            self.misfits += 1
            raise ValueError("a tensor of no known layout")
        return self.layout

    def _checked(self, tensor: int, layout: Layout) -> tuple[Shape, tuple[int, ...]]:
        impl = self._interpreter.word(tensor + layout.impl)
        fields = _FIELDS.unpack(self._interpreter.read(impl + layout.owner, _FIELDS.size))
        return self._shape(tensor, fields), fields

    def _shape(self, tensor: int, fields: tuple[int, ...]) -> Shape:
        owner, count = fields[:2]
        if owner & -2 != tensor or count > MOST_DIMENSIONS:
            raise ValueError("not a tensor")
        if count <= INLINE_DIMENSIONS:
            shape = fields[2 : 2 + count]
        else:
            shape = tuple(self._values.words(fields[2], count))
        if math.prod(shape) != fields[13] or min(shape, default=0) < 0:
            raise ValueError("not a tensor")
        return shape
