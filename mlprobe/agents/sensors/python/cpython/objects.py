"""Reads integers, tuples, dictionaries and attributes. Any read may raise one of `TORN`."""

import struct

from mlprobe.agents.sensors.python.cpython import layouts
from mlprobe.agents.sensors.python.cpython.code import string_at
from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter

_TYPE_NAME, _TYPE_SIZE, _TYPE_FLAGS = 24, 32, 168
_MANAGED_DICT, _INLINE_VALUES = 1 << 4, 1 << 2
_INTEGER = struct.Struct("=8xQqI")  # its type, its size, and the first of its 30-bit digits
_DICT = struct.Struct("=32xQQ")  # its keys, and its values if they lie apart
_KEYS = struct.Struct("=9xBB13xQ")  # the index's size as a power of 2, their kind, their number
_PAIR = struct.Struct("=QQ")
_MOST_KEYS = _MOST_REMEMBERED = 4096
_LONGEST_TYPE_NAME = 32
_MOST_BYTES = 1 << 20


class Objects:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.version = version = interpreter.version
        self._items = 32 if version >= (3, 14) else 24
        self._shared_keys = {(3, 11): 872, (3, 15): 888}.get(version, 880)
        self._values = 8 if version >= (3, 13) else 0
        self._type_names: dict[int, str] = {}
        # By a table of keys and a name: the entry's number, its address, and its key.
        self._entries: dict[tuple[int, str], tuple[int, int, int] | None] = {}

    def type_name(self, kind: int) -> str:
        if (name := self._type_names.get(kind)) is None:
            text = self.interpreter.word(kind + _TYPE_NAME)
            name = self.interpreter.read(text, _LONGEST_TYPE_NAME).split(b"\0")[0].decode()
            if len(self._type_names) >= _MOST_REMEMBERED:
                self._type_names.clear()
            self._type_names[kind] = name
        return name

    def count(self, address: int) -> int | None:
        """The value of an `int` that is not negative, and below a thousand million."""
        if not address:
            return None
        kind, size, digit = _INTEGER.unpack(self.interpreter.read(address, _INTEGER.size))
        if self.type_name(kind) != "int":
            return None
        if self.version >= (3, 12):  # the lowest bits are its sign, and whether it is immortal
            size = {0: size >> 3, 1: 0}.get(size & 3, -1)
        return {0: 0, 1: digit}.get(size)

    def item(self, of_tuple: int, number: int) -> int:
        return self.interpreter.word(of_tuple + self._items + 8 * number)

    def size(self, address: int) -> int:
        return self.interpreter.word(address + layouts.OBJECT_SIZE)

    def content(self, of_bytes: int) -> bytes:
        size = min(self.size(of_bytes), _MOST_BYTES)
        return self.interpreter.read(of_bytes + layouts.BYTES_DATA, size)

    def lookup(self, dictionary: int, name: str) -> int:
        """The address of the value, or 0."""
        keys, values = _DICT.unpack(self.interpreter.read(dictionary, _DICT.size))
        return self._value(keys, values, name)

    def attribute(self, instance: int, name: str) -> int:
        """The address of an attribute that an instance of a Python class has set, or 0."""
        keys, values = self._tables_of(instance)
        return keys and self._value(keys, values, name)

    def _tables_of(self, instance: int) -> tuple[int, int]:
        """The keys of an instance's attributes, and their values if those lie apart."""
        word = self.interpreter.word
        kind = word(instance + layouts.OBJECT_TYPE)
        if not (flags := word(kind + _TYPE_FLAGS)) & _MANAGED_DICT:
            return 0, 0
        # Until something asks for its `__dict__`, it keeps only the values, and its class the keys.
        values, dictionary = _PAIR.unpack(self.interpreter.read(instance - 32, _PAIR.size))
        if self.version == (3, 12):
            values, dictionary = (dictionary + 1, 0) if dictionary & 1 else (0, dictionary)
        elif self.version > (3, 12):
            values = instance + word(kind + _TYPE_SIZE) if flags & _INLINE_VALUES else 0
        if dictionary:
            return _DICT.unpack(self.interpreter.read(dictionary, _DICT.size))
        return values and word(kind + self._shared_keys), values

    def _value(self, keys: int, values: int, name: str) -> int:
        if (keys, name) not in self._entries:
            if len(self._entries) >= _MOST_REMEMBERED:
                self._entries.clear()
            self._entries[keys, name] = self._find(keys, name)
        if not (entry := self._entries[keys, name]):
            return 0
        number, address, key = entry
        found, value = _PAIR.unpack(self.interpreter.read(address, _PAIR.size))
        if found != key:
            del self._entries[keys, name]
            raise ValueError("the dictionary changed")
        return self.interpreter.word(values + self._values + 8 * number) if values else int(value)

    def _find(self, keys: int, name: str) -> tuple[int, int, int] | None:
        index_power, only_strings, count = _KEYS.unpack(self.interpreter.read(keys, _KEYS.size))
        if not only_strings:
            return None
        first = keys + _KEYS.size + (1 << index_power)
        entries = list(_PAIR.iter_unpack(self.interpreter.read(first, 16 * min(count, _MOST_KEYS))))
        # A counter is among the last names to be set.
        for number, (key, _) in reversed(list(enumerate(entries))):
            if key and self.size(key) == len(name) and string_at(self.interpreter, key) == name:
                return number, first + 16 * number, key
        return None
