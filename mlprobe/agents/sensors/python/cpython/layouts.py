"""Where CPython keeps what we read, in bytes from the start of each structure.

The figures come from each release's headers. They are the same on x86-64 and aarch64, as no lock or
other type of the platform's comes before any of them. From 3.13 the runtime describes itself.
"""

from typing import NamedTuple


class Layout(NamedTuple):
    # PyThreadState. The data stack's top and limit follow its chunk.
    thread_id: int
    thread_chunk: int
    thread_frame: int
    cframe_frame: int | None  # before 3.13, `thread_frame` points at a record that holds the frame
    # _PyInterpreterFrame
    frame_code: int
    frame_previous: int
    frame_owner: int
    frame_depth: int | None  # of its value stack, or -1 while it executes
    frame_locals: int
    # PyCodeObject
    code_stack_size: int
    code_first_line: int
    code_locals: int
    code_version: int | None
    code_instructions: int
    # Where the characters of a string begin, if it is ASCII and if it is not.
    ascii_text: int
    other_text: int
    # The instructions at which a frame that has returned stays. From 3.14 its code is cleared.
    returns: bytes
    raises: bytes  # the instruction of a `raise`
    # _PyRuntimeState and PyInterpreterState
    interpreters: int = 40
    threads: int = 0
    collecting: int = 0


# fmt: off
LAYOUTS = {
    (3, 11): Layout(160, 296, 56, 8,     32, 48, 69, 64,   72,   68, 72, 76, None, 184,
                    48, 72, bytes([83]), bytes([130]), threads=16, collecting=848),
    (3, 12): Layout(144, 232, 56, 0,     0,  8,  70, 64,   72,   64, 68, 72, 92,   192,
                    40, 56, bytes([83, 121]), bytes([130]), threads=72, collecting=312),
    (3, 13): Layout(160, 232, 72, None,  0,  8,  70, 64,   72,   64, 68, 72, 92,   200,
                    40, 56, bytes([36, 103]), bytes([101])),
    (3, 14): Layout(160, 232, 72, None,  0,  8,  74, None, 80,   64, 68, 72, 92,   208,
                    40, 56, b"", bytes([104])),
    (3, 15): Layout(184, 256, 72, None,  0,  8,  74, None, 80,   64, 68, 72, 92,   208,
                    40, 56, b"", bytes([103])),
}
# fmt: on

# These have not moved since 3.11.
THREAD_NEXT, THREAD_INTERPRETER = 8, 16
CHUNK_TOP, CHUNK_DATA = 16, 24
FRAME_INSTRUCTION = 56
OBJECT_TYPE, OBJECT_SIZE = 8, 16
CODE_FLAGS, CODE_FILE, CODE_NAME, CODE_LINES = 48, 112, 120, 136
CODE_CONSTANTS, CODE_NAMES, CODE_EXCEPTIONS, CODE_LOCAL_NAMES = 24, 32, 40, 96
ARGUMENTS_BEFORE_STACK_SIZE = 12  # where a code object counts its positional arguments
CELL_CONTENT, FUNCTION_CODE = 16, 48
STRING_STATE, BYTES_DATA = 32, 32
# A frame's owner. The interpreter's own frames, which mark a call from C, come after these.
GENERATOR, FRAME_OBJECT = 1, 2


class Description(NamedTuple):
    """Where `_Py_DebugOffsets`, at the start of the runtime, gives each of these figures."""

    interpreters: int
    threads: int
    collector: int
    collecting: int
    thread_id: int
    thread_chunk: int
    thread_frame: int
    frame_owner: int
    code_instructions: int


DESCRIPTIONS = {
    (3, 13): Description(40, 72, 80, 576, 200, 208, 184, 264, 344),
    (3, 14): Description(40, 72, 88, 656, 224, 232, 208, 288, 384),
    (3, 15): Description(40, 72, 88, 760, 248, 256, 208, 352, 448),
}
DESCRIPTION_BYTES = 768
_COOKIE, _FREE_THREADED = b"xdebugpy", 16
_CHECKED = ("thread_id", "thread_chunk", "thread_frame", "frame_owner", "code_instructions")


def is_free_threaded(runtime: bytes) -> bool:
    return runtime.startswith(_COOKIE) and any(runtime[_FREE_THREADED : _FREE_THREADED + 8])


def layout_of(version: tuple[int, int], runtime: bytes) -> Layout | None:
    """The layout of this release, unless the start of its runtime says that this build differs."""
    layout = LAYOUTS.get(version)
    if not layout or version not in DESCRIPTIONS:
        return layout
    words = memoryview(runtime).cast("Q")
    said = Description(*(words[place // 8] for place in DESCRIPTIONS[version]))
    if not runtime.startswith(_COOKIE) or is_free_threaded(runtime):
        return None
    if any(getattr(said, name) != getattr(layout, name) for name in _CHECKED):
        return None
    return layout._replace(
        interpreters=said.interpreters,
        threads=said.threads,
        collecting=said.collector + said.collecting,
    )
