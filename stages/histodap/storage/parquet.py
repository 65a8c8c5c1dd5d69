"""Parquet tables that carry a format version and a few facts about themselves."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from histodap.storage.files import FORMAT_VERSION, atomic_write, check_format, reading

_KEY = b"histodap"
_OPTIONS = {"compression": "zstd", "compression_level": 9, "write_page_checksum": True}


def stamped(schema: pa.Schema, facts: Mapping[str, Any] | None = None) -> pa.Schema:
    return schema.with_metadata({_KEY: json.dumps({"format": FORMAT_VERSION, **(facts or {})})})


def write_table(path: Path, frame: pd.DataFrame, facts: Mapping[str, Any] | None = None) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with atomic_write(path) as scratch:
        pq.write_table(
            table.replace_schema_metadata(stamped(table.schema, facts).metadata),
            scratch,
            **_OPTIONS,
        )


@contextmanager
def writing_table(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that adds rows. Dictionary columns are read back as plain text."""
    with atomic_write(path) as scratch, ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def write(table: pa.Table) -> None:
            if not writers:
                writer = pq.ParquetWriter(scratch, table.schema, store_schema=False, **_OPTIONS)
                writer.add_key_value_metadata(stamped(table.schema).metadata)
                writers.append(stack.enter_context(writer))
            writers[0].write_table(table)

        yield write


def read_facts(path: Path) -> dict[str, Any]:
    with reading(path):
        facts: dict[str, Any] = json.loads(pq.read_metadata(path).metadata[_KEY])
    check_format(path, facts.pop("format", None))
    return facts


def open_table(path: Path, as_dictionaries: Sequence[str] | None = None) -> pq.ParquetFile:
    read_facts(path)
    return pq.ParquetFile(path, read_dictionary=as_dictionaries, page_checksum_verification=True)


def read_table(
    path: Path, columns: Sequence[str] | None = None, as_categories: Sequence[str] | None = None
) -> pd.DataFrame:
    with reading(path), open_table(path, as_categories) as file:
        return file.read(columns=columns).to_pandas()
