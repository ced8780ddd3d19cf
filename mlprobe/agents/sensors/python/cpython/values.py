"""Reads classes, containers and plain values whole. Any read may raise one of `TORN`."""

import math
import struct
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.code import string_at
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter
from mlprobe.agents.sensors.python.cpython.objects import Objects

_TYPE_NAME, _TYPE_FLAGS, _TYPE_DICT, _TYPE_MRO = 24, 168, 264, 344
_HAS_ATTRIBUTES, _IS_TYPE = 1 << 4, 1 << 31
_LIST_ITEMS, _FIRST_FIELD, _DIGITS = 24, 16, 24
_DICT_BEFORE = 24  # an instance's `__dict__` lies so far before it
_KEYS = struct.Struct("=9xBB13xQ")  # the index's size as a power of 2, their kind, their number
_MOST_BASES, _MOST_ITEMS, _MOST_CLASSES = 64, 4096, 4096
_MOST_KEYS = 16_384
_LONGEST_NAME = 128
_PAGE_BYTES = 4096
_DIGIT_BITS, _MOST_DIGITS = 30, 2

Scalar = bool | int | float | str | None


class Class(NamedTuple):
    address: int
    name: str
    bases: frozenset[str]  # the names of all that it inherits from, and its own
    has_attributes: bool


class Values(Objects):
    def __init__(self, interpreter: Interpreter) -> None:
        super().__init__(interpreter)
        self._classes: dict[int, Class] = {}
        self._keys: dict[int, str] = {}

    def forget(self) -> None:
        """Call before reading many dictionaries: their keys may be at the addresses of others."""
        self._keys.clear()

    def words(self, address: int, count: int) -> list[int]:
        return memoryview(self.interpreter.read(address, 8 * count)).cast("Q").tolist()

    def c_string(self, address: int) -> str:
        # The next page may not be mapped, so it is read only if the text goes on there.
        text = self.interpreter.read(address, min(_LONGEST_NAME, -address % _PAGE_BYTES or 1))
        if b"\0" not in text:
            text = self.interpreter.read(address, _LONGEST_NAME)
        return text.partition(b"\0")[0].decode()

    def name_at(self, field: int) -> str:
        """The C string that a field points at. Any bytes pass for one, so the field is checked."""
        address = self.interpreter.word(field)
        name = self.c_string(address)
        if self.interpreter.word(field) != address:
            raise ValueError("the name moved")
        return name

    def class_of(self, instance: int) -> Class:
        address = self.interpreter.word(instance + layouts.OBJECT_TYPE)
        return self._classes.get(address) or self._read_class(address)

    def class_at(self, address: int) -> Class:
        return self._classes.get(address) or self._read_class(address)

    def member(self, kind: Class, name: str) -> int:
        """The address of what the class or the nearest of its bases defines, or 0."""
        word = self.interpreter.word
        for base in self._tuple(word(kind.address + _TYPE_MRO), _MOST_BASES):
            if (members := word(base + _TYPE_DICT)) and (found := self.items(members).get(name)):
                return found
        return 0

    def sequence(self, address: int, most: int = _MOST_ITEMS) -> list[int]:
        """The first items of a tuple or a list. Anything else has none."""
        bases = self.class_of(address).bases
        if "tuple" in bases:
            return self._tuple(address, most)
        if "list" in bases and (count := min(self.size(address), most)):
            return self.words(self.interpreter.word(address + _LIST_ITEMS), count)
        return []

    def in_dictionary(self, instance: int, kind: Class, name: str) -> int:
        """As `attribute`, and quicker for an instance that uses its `__dict__`."""
        dictionary = self.interpreter.word(instance - _DICT_BEFORE) if kind.has_attributes else 0
        if not dictionary or dictionary & 1:
            return self.attribute(instance, name)
        return self.lookup(dictionary, name)

    def first_item(self, of_tuple: int) -> int:
        """0 if it is empty, or no tuple."""
        words = self.words(of_tuple, self._items // 8 + 1)
        return words[-1] if words[2] and self.class_at(words[1]).name == "tuple" else 0

    def items(self, dictionary: int) -> dict[str, int]:
        """The addresses of the values whose keys are strings. Anything but a `dict` has none."""
        if "dict" not in self.class_of(dictionary).bases:
            return {}
        keys, values = self.words(dictionary + 32, 2)
        return self._all_items(keys, values)

    def dictionary_values(self, dictionary: int) -> list[int]:
        """The addresses of the values of a `dict` that is no instance's, whatever their keys."""
        if "dict" not in self.class_of(dictionary).bases:
            return []
        entries, width = self._entries_of(self.interpreter.word(dictionary + 32))
        return [value for value in entries[width - 1 :: width] if value]

    def attributes(self, instance: int) -> dict[str, int]:
        """The addresses of all that an instance of a Python class has set."""
        keys, values = self._tables_of(instance)
        return self._all_items(keys, values) if keys else {}

    def string(self, address: int) -> str:
        if "str" not in self.class_of(address).bases:
            raise ValueError("not a string")
        return string_at(self.interpreter, address)

    def key(self, address: int) -> str:
        """A string that is a name, and so is worth remembering until `forget`."""
        if (name := self._keys.get(address)) is None:
            if len(self._keys) >= _MOST_KEYS:
                self._keys.clear()
            name = self._keys[address] = self.string(address)
        return name

    def scalar(self, address: int) -> Scalar:
        """Raises `TypeError` for any other kind of object."""
        kind = self.class_of(address)
        if kind.name == "NoneType":
            return None
        if kind.name == "bool":
            return bool(self._integer(address))
        if "int" in kind.bases:
            return self._integer(address)
        if "float" in kind.bases:
            (number,) = struct.unpack("=d", self.interpreter.read(address + _FIRST_FIELD, 8))
            return float(number) if math.isfinite(number) else str(number)
        if "str" in kind.bases:
            return string_at(self.interpreter, address)
        raise TypeError("not a plain value")

    def _integer(self, address: int) -> int:
        (size,) = struct.unpack("=q", self.interpreter.read(address + layouts.OBJECT_SIZE, 8))
        if self.version >= (3, 12):  # the lowest bits are its sign, and whether it is immortal
            size = (size >> 3) * (1 - (size & 3))
        if abs(size) > _MOST_DIGITS:
            raise ValueError("too large a number")
        digits = memoryview(self.interpreter.read(address + _DIGITS, 4 * abs(size))).cast("I")
        magnitude = sum(digit << _DIGIT_BITS * place for place, digit in enumerate(digits))
        return -magnitude if size < 0 else magnitude

    def _tuple(self, address: int, most: int) -> list[int]:
        return self.words(address + self._items, min(self.size(address), most))

    def _read_class(self, address: int) -> Class:
        word = self.interpreter.word
        if not word(word(address + layouts.OBJECT_TYPE) + _TYPE_FLAGS) & _IS_TYPE:
            raise ValueError("not a class")
        order = self._tuple(word(address + _TYPE_MRO), _MOST_BASES)
        # Nothing but a class is first in its own order of bases.
        if order[:1] != [address]:
            raise ValueError("not a class")
        names = [self.name_at(base + _TYPE_NAME) for base in order]
        if not names[0]:
            raise ValueError("not a class")
        if len(self._classes) >= _MOST_CLASSES:
            self._classes.clear()
        has_attributes = bool(word(address + _TYPE_FLAGS) & _HAS_ATTRIBUTES)
        kind = self._classes[address] = Class(address, names[0], frozenset(names), has_attributes)
        return kind

    def _entries_of(self, keys: int) -> tuple[list[int], int]:
        """A table's words, and how many an entry has. Each ends with its key and its value."""
        index_power, only_strings, count = _KEYS.unpack(self.interpreter.read(keys, _KEYS.size))
        count, width = min(count, _MOST_ITEMS), 2 if only_strings else 3
        return self.words(keys + _KEYS.size + (1 << index_power), width * count), width

    def _all_items(self, keys: int, values: int) -> dict[str, int]:
        entries, width = self._entries_of(keys)
        count, only_strings = len(entries) // width, width == 2
        held = self.words(values + self._values, count) if values else entries[width - 1 :: width]
        found = {}
        for key, value in zip(entries[width - 2 :: width], held, strict=True):
            if key and value and (only_strings or "str" in self.class_of(key).bases):
                found[self._keys.get(key) or self.key(key)] = value
        return found
