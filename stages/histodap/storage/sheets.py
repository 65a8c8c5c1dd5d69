"""Reads tables as people save them, and writes CSV that spreadsheets cannot mistake for code."""

import csv
import gzip
import io
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from histodap.errors import HistodapError, format_list
from histodap.storage.files import display_path, write_text

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_ROWS_ABOVE_HEADER = 50
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
TABLE_SUFFIXES = _TEXT_SUFFIXES | {".xlsx", ".xlsm", ".parquet", ".pq"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
Row = tuple[int, list[str]]
"""A line number and the cells of that line."""


class NoHeaderError(HistodapError):
    """The file is a table, but not the kind that was asked for."""


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    header_line: int
    rows: list[Row]


def read_sheet(
    path: Path, is_header: Callable[[Sequence[str]], bool], wanted: str, sheet: str | None = None
) -> Sheet:
    """The rows below the first line that `is_header` accepts, with every cell as trimmed text."""
    try:
        _check_size(path, path.stat().st_size)
        found, first_lines = {}, []
        for name, rows in _readings(path, sheet):
            for line, cells in islice(rows, MAX_ROWS_ABOVE_HEADER):
                first_lines.append([cell for cell in cells if cell])
                if is_header(cells):
                    found[name] = _body(path, line, cells, rows)
                    break
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HistodapError(
            f"{display_path(path)}:{line}: not UTF-8; save it as CSV UTF-8"
        ) from None
    except HistodapError:
        raise
    except OSError as error:
        raise HistodapError(f"{display_path(path)}: {error.strerror or error}") from None
    except (BadZipFile, ValueError, KeyError, SyntaxError) as error:
        raise HistodapError(f"{display_path(path)}: not a readable table ({error})") from None
    if len(found) > 1:
        raise HistodapError(
            f"{display_path(path)}: {format_list(found)} all have {wanted}; name one as `sheet`"
        )
    if not found:
        widest = format_list([repr(cell) for cell in max([[], *first_lines], key=len)], 60)
        raise NoHeaderError(
            f"{display_path(path)}: no header row with {wanted}; found {widest or 'none'}"
        )
    return next(iter(found.values()))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise HistodapError(f"{display_path(path)}: larger than the limit of {MAX_BYTES:,} bytes")


def _body(path: Path, header_line: int, header: list[str], rows: Iterable[Row]) -> Sheet:
    body = []
    for line, cells in rows:
        if line > MAX_ROWS:
            raise HistodapError(f"{display_path(path)}: more than {MAX_ROWS:,} rows")
        if any(cells[len(header) :]):
            raise HistodapError(
                f"{display_path(path)}:{line}: more cells than the header has; "
                "put quotes around a value that holds the separator"
            )
        if any(cells) and cells != header:
            body.append((line, cells + [""] * (len(header) - len(cells))))
    return Sheet(header, header_line, body)


def _readings(path: Path, sheet: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    """Each way to read the file: one per sheet, or one per separator."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise HistodapError(f"{display_path(path)}: save it as .xlsx or as CSV UTF-8")
    if suffix in (".xlsx", ".xlsm"):
        yield from _excel_sheets(path, sheet)
    elif suffix in (".parquet", ".pq"):
        import pyarrow.parquet as pq

        file = pq.ParquetFile(path)
        if file.metadata.num_rows > MAX_ROWS:
            raise HistodapError(f"{display_path(path)}: more than {MAX_ROWS:,} rows")
        columns = file.read().to_pydict()
        yield "", _numbered([list(columns), *zip(*columns.values(), strict=True)])
    else:
        text = _read_decompressed(path).decode("utf-8-sig")
        for separator in ",;\t|":
            yield repr(separator), _delimited(path, text, separator)


def _read_decompressed(path: Path) -> bytes:
    """Return the bytes of a text table, which may be compressed as .gz or .zip."""
    suffix = path.suffix.lower()
    if suffix not in (".gz", ".zip"):
        return path.read_bytes()
    try:
        with gzip.open(path) if suffix == ".gz" else _open_zip_member(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error, BadZipFile, RuntimeError) as error:
        raise HistodapError(f"{display_path(path)}: cannot be decompressed ({error})") from None
    _check_size(path, len(content))
    if content.startswith(b"ustar", 257):  # as the GDC packs its clinical tables
        raise HistodapError(f"{display_path(path)}: is a tar archive; extract the table from it")
    return content


def _open_zip_member(path: Path) -> IO[bytes]:
    """Open the only file of a zip archive. It stays readable after the archive is closed."""
    with ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        names = [member.filename for member in members]
        if len(names) != 1 or PurePosixPath(names[0]).suffix.lower() not in _TEXT_SUFFIXES:
            raise HistodapError(
                f"{display_path(path)}: expected one .csv, .tsv or .txt file in the archive, "
                f"found {format_list(map(repr, names)) or 'none'}; extract the table"
            )
        _check_size(path, members[0].file_size)
        # zipfile limits the output of each read only for these methods.
        if members[0].compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise HistodapError(
                f"{display_path(path)}: its compression method is not Deflate; extract the table"
            )
        return archive.open(names[0])


def _excel_sheets(path: Path, sheet: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    warnings.filterwarnings("ignore", module="openpyxl")  # of formatting that it does not read
    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    if sheet is not None and sheet not in book.sheetnames:
        raise HistodapError(
            f"{display_path(path)}: no sheet {sheet!r}; it has {format_list(book.sheetnames)}"
        )
    for page in book.worksheets:
        if sheet in (None, page.title):
            page.reset_dimensions()  # some writers state too few rows
            yield f"sheet {page.title!r}", _numbered(page.iter_rows(values_only=True))


def _delimited(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell_text(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise HistodapError(
            f"{display_path(path)}:{line}: {error}; is a quote left open?"
        ) from None


def _numbered(rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    return ((line, [cell_text(cell) for cell in row]) for line, row in enumerate(rows, 1))


def cell_text(cell: object) -> str:
    if isinstance(cell, str) and cell.isascii():
        return cell.strip()
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", str(cell)).strip()


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_cell, row) for row in (header, *rows))
    return text.getvalue()


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    write_text(path, csv_text(header, rows))


def frame_text(frame: Any) -> str:
    """A DataFrame's columns, without its index."""
    return csv_text(frame.columns, frame.itertuples(index=False))


def write_frame(path: Path, frame: Any) -> None:
    write_text(path, frame_text(frame))


def round_for_storage(value: float) -> float:
    """Six decimals, or six significant digits of a small value such as a concentration."""
    return float(f"{value:.6g}") + 0.0 if abs(value) < 0.01 else round(value, 6)


def _as_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if value != value else round_for_storage(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def unescaped(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell.removeprefix("'")
