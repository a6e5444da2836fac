"""Reads a CSV file as columns of text: finds the delimiter and header, and skips non-data rows."""

import csv
import io
import itertools
import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from serving.common.errors import UserError, wrap_errors
from serving.contract.spaces import Array
from tf_eddpg.logs.columns import count_known_names, count_source_columns, resolve_columns
from tf_eddpg.logs.names import ColumnName, ColumnOptions, parse_column_name

MAX_LINE_COUNT = 2_000_000
MAX_COLUMN_COUNT = 1_000
CHUNK_CELL_COUNT = 50_000
HEADER_SEARCH_ROWS = 100
HEADER_SEARCH_CHARACTERS = 200_000
DELIMITERS = ",;\t| "
NUMBER_START = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d(?!/[^\W\d])")  # but not the unit 1/s
INCOMPLETE_NUMBER = re.compile(r"[+-]|[-+\d.,]+[eE][+-]?")


@dataclass
class Table:
    """The columns of a file that have a role. Column indices count all columns of the file.

    Attributes:
        path: The file.
        delimiter: The character between cells.
        header: The cells of the header row.
        header_location: The header's file and line.
        indices_by_role: The result of `resolve_columns`.
        labeled_copies: The header cells of a tick log's labeled copies of its columns.
        cell_chunks: The data cells by column index, as consecutive arrays of strings. An array
            takes 16 bytes for a short cell, and a Python string about 60.
        units: The cells of the units row by column index, if there is one.
        line_numbers: The line of each data row, from 1.
        section_starts: The indices of the data rows that follow a repeated header.
    """

    path: Path
    delimiter: str
    header: list[ColumnName]
    header_location: str
    indices_by_role: dict[str, list[int]]
    labeled_copies: list[str] = field(default_factory=list)
    cell_chunks: dict[int, list[Array]] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    line_numbers: list[int] = field(default_factory=list)
    section_starts: list[int] = field(default_factory=list)

    def get_cells(self, column_index: int) -> list[str]:
        """Returns a new list of the data cells of a column."""
        chunks = self.cell_chunks[column_index]
        return list(itertools.chain.from_iterable(chunk.tolist() for chunk in chunks))

    def create_error(self, row_index: int, column_index: int, problem: str) -> UserError:
        """Returns an error that names the file, line, column and value of a data cell."""
        cell = self.get_cells(column_index)[row_index]
        return UserError(
            f"{self.path}:{self.line_numbers[row_index]}: "
            f"column {self.header[column_index].text!r}: {cell!r:.60} {problem}"
        )


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    line_number: int


def read_table(path: Path, options: ColumnOptions) -> Table:
    """Reads the columns of `path` that have a role.

    Args:
        path: A regular file.
        options: The value of `--log_columns`.

    Returns:
        A table with at least one data row.

    Raises:
        UserError: The file is unreadable, malformed or empty, or exceeds a limit.
    """
    text = _read_text(path)
    header = _find_header(text, options, path)
    location = f"{path}:{header.line_number}"
    names = [parse_column_name(cell) for cell in header.cells[: 2 * MAX_COLUMN_COUNT + 1]]
    source_count = count_source_columns(names)
    if source_count > MAX_COLUMN_COUNT or len(names) > 2 * MAX_COLUMN_COUNT:
        raise UserError(f"{location}: the header exceeds the limit of {MAX_COLUMN_COUNT:,} columns")
    indices_by_role = resolve_columns(names[:source_count], options, location)
    labeled_copies = header.cells[source_count:]
    table = Table(path, header.delimiter, names, location, indices_by_role, labeled_copies)
    _add_data_rows(table, text, header)
    if not table.line_numbers:
        raise UserError(f"{location}: no data rows follow the header")
    return table


def _read_text(path: Path) -> str:
    with wrap_errors(str(path)):
        data = path.read_bytes()
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINE_COUNT:
        raise UserError(f"{path}: the file exceeds the limit of {MAX_LINE_COUNT:,} lines")
    matches = from_bytes(data, threshold=10.0)  # the default threshold rejects short tables
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise UserError(f"{path}:1: this is not a text file; save it as CSV")
    return str(match).replace("\ufeff", "")  # each concatenated file may have a byte order mark


def _find_header(text: str, options: ColumnOptions, path: Path) -> _Header:
    """Returns the first row with the most known names, or without any, the first widest row."""
    best_score, best_header = (0, 0), None
    for delimiter in DELIMITERS:
        lines = io.StringIO(text[:HEADER_SEARCH_CHARACTERS], newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # expected with a wrong delimiter; data rows are checked later
            for cells in itertools.islice(reader, HEADER_SEARCH_ROWS):
                is_data_row = best_score[0] > 1 and all(map(NUMBER_START.match, cells[:2]))
                has_other_delimiter = delimiter == " " and re.search("[,;\t|]", "".join(cells))
                if len(cells) < 2 or is_data_row or has_other_delimiter:
                    continue
                names = [parse_column_name(cell) for cell in cells[: MAX_COLUMN_COUNT + 1]]
                known_count = count_known_names(names, options)
                score = known_count, 0 if known_count > 1 or delimiter == " " else len(cells)
                if score > best_score:
                    best_score, best_header = score, _Header(cells, delimiter, reader.line_num)
    if best_header is None:
        raise UserError(
            f"{path}:1: no header with observation and action columns in the first "
            f"{HEADER_SEARCH_ROWS} rows; expected a CSV file"
        )
    return best_header


def _iterate_rows(text: str, header: _Header, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line number and the cells of each row after the header that has content."""
    # StringIO would hold four bytes for each character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")
    lines = itertools.islice(stream, header.line_number, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line_number = header.line_number + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not _is_comment(cells, header):
                yield line_number, cells
            line_number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        is_last_line = line_number > max(text.count("\n"), text.count("\r"))
        if not is_last_line:  # an unterminated last line may end inside quotes
            raise UserError(f"{path}:{line_number}: invalid CSV: {error}") from error


def _is_comment(cells: list[str], header: _Header) -> bool:
    """Returns whether the row starts with "#", but not with a spreadsheet error such as #N/A."""
    return cells[0].startswith("#") and not (
        len(cells) == len(header.cells) and re.fullmatch(r"#[#A-Z/0!?]+", cells[0])
    )


def _add_data_rows(table: Table, text: str, header: _Header) -> None:
    indices = sorted(itertools.chain.from_iterable(table.indices_by_role.values()))
    rows = _iterate_data_rows(table, text, header, indices)
    for batch in itertools.batched(rows, CHUNK_CELL_COUNT // len(indices), strict=False):
        columns = np.array(batch, np.dtypes.StringDType()).T
        for index, column in zip(indices, columns, strict=True):
            table.cell_chunks.setdefault(index, []).append(column)


def _iterate_data_rows(
    table: Table, text: str, header: _Header, indices: list[int]
) -> Iterator[tuple[str, ...]]:
    """Yields each data row's cells at `indices`. Sets `table`'s units, lines and sections."""
    select_cells = operator.itemgetter(*indices)
    header_cells, unit_cells = select_cells(header.cells), None
    column_count = len(header.cells)
    row_pairs = itertools.pairwise(itertools.chain(_iterate_rows(text, header, table.path), [None]))
    for row, next_row in row_pairs:
        assert row is not None
        line_number, cells = row
        if next_row is None and _is_partial_row(cells, column_count, indices[-1], text):
            break
        if len(cells) != column_count:
            _validate_cell_count(table, cells, indices[-1], line_number)
        selected_cells = select_cells(cells)
        if selected_cells == header_cells:
            table.section_starts.append(len(table.line_numbers))
        elif not (table.line_numbers or unit_cells or any(map(NUMBER_START.match, selected_cells))):
            unit_cells = selected_cells
            table.units = dict(zip(indices, unit_cells, strict=True))
        elif selected_cells != unit_cells:
            table.line_numbers.append(line_number)
            yield selected_cells


def _is_partial_row(cells: list[str], column_count: int, last_index: int, text: str) -> bool:
    """Returns whether the last row is a footer, or was truncated while it was being written."""
    if not any(cells[1:]) and not NUMBER_START.match(cells[0]):
        return True
    if text.endswith(("\n", "\r")):
        return len(cells) <= last_index
    return len(cells) < column_count or bool(INCOMPLETE_NUMBER.fullmatch(cells[-1]))


def _validate_cell_count(table: Table, cells: list[str], last_index: int, line_number: int) -> None:
    """Allows a row to omit unused trailing columns, and to have additional empty cells."""
    column_count = len(table.header)
    if len(cells) <= last_index:
        problem = f"column {table.header[len(cells)].text!r} is missing"
    elif any(map(str.strip, cells[column_count:])):
        problem = f"column {column_count + 1} has no name"
        if table.delimiter == ",":
            problem += " (a decimal comma needs quotes or another delimiter)"
    else:
        return
    raise UserError(
        f"{table.path}:{line_number}: {problem}: "
        f"the row has {len(cells)} cells, and the header has {column_count}"
    )
