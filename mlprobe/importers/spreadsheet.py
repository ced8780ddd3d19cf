"""Finds a table in a CSV file as a spreadsheet saved it, and reads the columns that are wanted."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ftfy

from mlprobe.errors import MlprobeError
from mlprobe.importers.quantities import Figure, Unit, UnitReader, figure_in

MOST_BYTES = 1 << 20
MOST_ROWS = 1000
_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 50  # rows
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Comments, Markdown's fences and rules, and a sheet's summary rows. `#REF!` is not a comment.
_NOT_DATA = re.compile(r"#[\s\d].*|```|:?-{3,}:?|(grand )?totals?:?|sum|average|mean", re.I)


class Column(NamedTuple):
    key: str
    titles: tuple[str, ...]  # patterns. Of several columns, the one with the earliest is read
    unit: UnitReader | None  # `None` for text
    example: str
    optional: bool = False


class Row(NamedTuple):
    place: str  # the file and line, for messages
    values: dict[str, Any]


class Sheet(NamedTuple):
    titles: dict[str, str]  # as they were written, by key
    rows: list[Row]
    currency: str


class _Line(NamedTuple):
    number: int
    cells: list[str]


class _Found(NamedTuple):
    column: Column
    position: int
    title: str
    unit: str


def read_sheet(path: Path, columns: list[Column]) -> Sheet:
    separator, found, lines = _table_in(path, columns)
    if len(lines) > 1 and (with_units := _with_units(found, lines[0])):
        found, lines = with_units, lines[1:]
    figures = {
        (line.number, one.column.key): _figure(path, line, one)
        for line in lines
        for one in found
        if one.column.unit
    }
    marks = {mark for f in figures.values() if len(f.readings) == 1 for mark in f.readings}
    rows = [Row(f"{path}, line {line.number}", {}) for line in lines]
    currencies = set()
    for one in found:
        key = one.column.key
        cell_units = [figures[line.number, key].unit for line in lines if one.column.unit]
        for line, row in zip(lines, rows, strict=True):
            cell = line.cells[one.position]
            where = f"{row.place}, under “{one.title}”: “{_short(cell)}”"
            if not one.column.unit:
                row.values[key] = cell
                continue
            figure = figures[line.number, key]
            unit = _unit(where, one, figure.unit, cell_units)
            # Where commas part the cells, a point is a decimal point unless something says not.
            usual = {"."} if separator == "," and "." in cell else set()
            row.values[key] = _value(where, figure, marks or usual) * unit.scale
            currencies.add(unit.currency)
    if len(currencies := currencies - {""}) > 1:
        raise MlprobeError(f"{path} mixes {' and '.join(sorted(currencies))}. Use one currency.")
    return Sheet({one.column.key: one.title for one in found}, rows, "".join(currencies))


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(_WORKBOOK_MAGIC):
        raise MlprobeError(f"{path} is a workbook. Save the sheet as CSV.")
    if len(content) > MOST_BYTES:
        raise MlprobeError(f"{path} is too large for a table: the limit is {MOST_BYTES >> 20} MiB.")
    try:
        text = ftfy.guess_bytes(content)[0].removeprefix("\N{BOM}")
    except UnicodeError:
        raise MlprobeError(f"{path} is damaged, or not text. Save it as CSV in UTF-8.") from None
    if not text.strip():
        raise MlprobeError(f"{path} is empty.")
    return text


def _lines(path: Path, text: str, separator: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # NFKC turns full-width digits and no-break spaces into plain ones.
            cells = [" ".join(unicodedata.normalize("NFKC", cell).split()) for cell in row]
            if any(cells):
                yield _Line(reader.line_num, cells)
    except csv.Error as error:
        raise MlprobeError(f"{path}, line {reader.line_num}: {error}") from None


def _table_in(path: Path, columns: list[Column]) -> tuple[str, list[_Found], list[_Line]]:
    """The header is the first row that names most columns, under any separator."""
    text = _text_of(path)
    candidates = (
        (separator, line, [_matches(column, line.cells) for column in columns])
        for separator in _SEPARATORS
        for _, line in zip(range(_HEADER_WITHIN), _lines(path, text, separator), strict=False)
    )
    separator, header, matches = max(candidates, key=lambda one: sum(map(bool, one[2])))
    for column, matching in zip(columns, matches, strict=True):
        if not matching and not column.optional:
            wanted = ",".join(c.key for c in columns if not c.optional)
            raise MlprobeError(
                f"{path} has no column for {column.key}. It needs a header like: {wanted}\n"
                f"The nearest is line {header.number}: {_short(', '.join(header.cells), 100)}"
            )
        if len(matching) > 1:
            both = " and ".join(f"“{one.title}”" for one in matching[:2])
            raise MlprobeError(f"{path} has two columns for {column.key}, {both}. Rename one.")

    lines: list[_Line] = []
    for line in _lines(path, text, separator):
        # Tables that were pasted one under another repeat their header.
        heading = line.number <= header.number or line.cells == header.cells
        if heading or _NOT_DATA.fullmatch(next(filter(None, line.cells))):
            continue
        if any(line.cells[len(header.cells) :]):
            raise MlprobeError(
                f"{path}, line {line.number}: it has more cells than the header.\n"
                f"Put quotes around any cell that holds {separator!r}."
            )
        if len(lines) == MOST_ROWS:
            raise MlprobeError(f"{path} has too many rows: the limit is {MOST_ROWS:,}.")
        lines.append(_Line(line.number, line.cells + [""] * (len(header.cells) - len(line.cells))))
    if not lines:
        raise MlprobeError(f"{path} has a header, but no rows under it.")
    return separator, [matching[0] for matching in matches if matching], lines


def _matches(column: Column, cells: list[str]) -> list[_Found]:
    """A title is a name, and then perhaps a unit: `Time (s)`, `time_s`, `time in minutes`."""
    for pattern in column.titles:
        found = []
        for position, title in enumerate(cells):
            words = re.sub(r"[_-]", " ", title).lstrip("# ")
            match = re.fullmatch(rf"(?:{pattern})\b[ ,:]*(?:in )?(?P<rest>.*)", words, re.I)
            if not match:
                continue
            unit = re.sub(r"[()\[\]]", "", match["rest"]).strip().removeprefix("in ")
            # An unknown unit in brackets is reported later. Bare words make it another column.
            if not unit or match["rest"][0] in "([" or (column.unit and column.unit(unit)):
                found.append(_Found(column, position, title, unit))
        if found:
            return found
    return []


def _with_units(found: list[_Found], line: _Line) -> list[_Found] | None:
    """The columns with the units that the line gives them, if that is all that it holds."""
    changed = []
    for one in found:
        read, unit = one.column.unit, line.cells[one.position].strip("-–—()[] ")
        if read and unit != one.unit:
            one = one._replace(unit=f"{unit} {one.unit}".strip())
            if not read(one.unit):
                return None
        changed.append(one)
    return changed if any(line.cells[one.position] for one in found if one.column.unit) else None


def _figure(path: Path, line: _Line, found: _Found) -> Figure:
    cell = line.cells[found.position]
    if not cell.startswith("#") and (figure := figure_in(cell)):  # #DIV/0! holds a digit
        return figure
    problem = f"“{_short(cell)}” is not a number" if cell else "the cell is empty"
    raise MlprobeError(
        f"{path}, line {line.number}, under “{found.title}”: {problem}.\n"
        f"Write it like {found.column.example}, or remove the row."
    )


def _unit(where: str, found: _Found, own: str, cell_units: list[str]) -> Unit:
    """A cell's own unit comes before its column's."""
    read = found.column.unit
    assert read
    of_column, of_cell = read(found.unit), read(own)
    if not of_column or not of_cell:
        raise MlprobeError(
            f"{where} has the unknown unit “{_short(own if of_column else found.unit)}”.\n"
            f"Write it like {found.column.example}."
        )
    if not own and not found.unit and any(u and u.scale != 1 for u in map(read, set(cell_units))):
        raise MlprobeError(f"{where} has no unit, though other rows have one. Add it.")
    only_currency = own and of_cell.currency and not re.search(r"/|per", own, re.I)
    scale = of_column.scale if not own or only_currency else of_cell.scale
    return Unit(scale, of_cell.currency or of_column.currency)


def _value(where: str, figure: Figure, marks: set[str]) -> float:
    """`marks` are the decimal marks that the file's other numbers show."""
    values = set(figure.readings.values())
    if len(values) > 1:
        values = {figure.readings[mark] for mark in marks or figure.readings}
    if len(values) > 1:
        raise MlprobeError(
            f"{where} could be {min(values):g} or {max(values):g}.\n"
            "Leave out the thousands mark, or add a 0 to the decimals."
        )
    return values.pop()


def _short(text: str, most: int = 40) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
