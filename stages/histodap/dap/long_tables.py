"""The record's tables with a row per sample and repeat, written and read a chunk at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from histodap.compute.arrays import Array
from histodap.storage.parquet import open_table, writing_table

_ROWS_AT_A_TIME = 1_000_000

Ids = Mapping[str, pd.Index]
"""For each column that is stored as text, the text of each number."""


class Block(NamedTuple):
    key: dict[str, Any]
    """The columns that are the same throughout."""
    rows: Array
    """The samples, ascending."""
    values: dict[str, Array]
    """Each (repeats, samples)."""


def write_long(path: Path, blocks: Sequence[Block], ids: Ids) -> None:
    """Sample by sample, where predictions hardly change, the files are several times smaller."""
    shapes = [next(iter(own.values.values())).shape for own in blocks]
    chunks = 1 + sum(repeats * count for repeats, count in shapes) // _ROWS_AT_A_TIME
    ends = np.linspace(0, len(ids["tile"]), chunks + 1).astype(int)
    keys = pd.DataFrame([own.key for own in blocks])
    with writing_table(path) as write:
        for start, stop in pairwise(ends):
            parts = [_part(at, own, start, stop) for at, own in enumerate(blocks)]
            columns = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
            order = np.argsort(columns["tile"], kind="stable")
            columns = {name: own[order] for name, own in columns.items()}
            owners, table = columns.pop("block"), {}
            for name, own in keys.items():
                codes, names = pd.factorize(own)
                table[name] = (
                    _text(codes[owners], names) if own.dtype == "str" else own.to_numpy()[owners]
                )
            for name, own in columns.items():
                if name == "tile":
                    table[name] = _text(own - start, ids[name][start:stop])
                else:
                    table[name] = _text(own, ids[name]) if name in ids else own
            write(pa.table(table))


def _part(number: int, block: Block, start: int, stop: int) -> dict[str, Array]:
    own = slice(*np.searchsorted(block.rows, [start, stop]))
    values = {name: values[:, own] for name, values in block.values.items()}
    repeats, count = next(iter(values.values())).shape
    places = {"block": np.full(repeats * count, number, np.int32)}
    places |= {"repeat": np.arange(repeats, dtype=np.int16).repeat(count)}
    return (
        places
        | {"tile": np.tile(block.rows[own], repeats)}
        | {n: v.ravel() for n, v in values.items()}
    )


def _text(codes: Array, names: pd.Index) -> pa.DictionaryArray:
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(names.tolist(), pa.string()))


def read_long(
    path: Path, keys: Sequence[str], types: Mapping[str, type], ids: Ids
) -> Iterator[Block]:
    """`types` names the columns of values. Keys that an earlier version lacks are left out."""
    with open_table(path) as header:
        schema = header.schema_arrow
    keys = [name for name in keys if name in schema.names]
    texts = [own.name for own in schema if not pa.types.is_primitive(own.type)]
    slots: dict[tuple[Any, ...], int] = {}
    stored: dict[str, Array] = {
        name: np.zeros((0, len(ids["tile"])), own) for name, own in {**types, "": bool}.items()
    }
    total = 0
    with open_table(path, texts) as file:
        for batch in file.iter_batches(_ROWS_AT_A_TIME, use_threads=False):
            places = _slots(batch, [*keys, *{"repeat"} & {*schema.names}], slots)
            at, total = (places, _numbers(batch, "tile", ids, path)), total + len(batch)
            for name, own in stored.items():
                if len(own) < len(slots):
                    stored[name] = np.pad(own, ((0, len(slots) - len(own)), (0, 0)))
                stored[name][at] = _numbers(batch, name, ids, path) if name else True
    is_filled, repeats = stored.pop(""), dict[tuple[Any, ...], list[int]]()
    for key, slot in sorted(slots.items()):
        repeats.setdefault(key[: len(keys)], []).append(slot)
    is_whole = np.count_nonzero(is_filled) == total
    for key, own_slots in repeats.items():
        rows = np.flatnonzero(is_filled[own_slots].any(axis=0))
        if is_filled[own_slots].sum() != len(rows) * len(own_slots) or not is_whole:
            raise ValueError(f"{path.name} lacks some rows, or has some twice")
        values = {name: own[own_slots][:, rows] for name, own in stored.items()}
        yield Block(dict(zip(keys, key, strict=True)), rows, values)


def _slots(batch: pa.RecordBatch, keys: Sequence[str], slots: dict[tuple[Any, ...], int]) -> Array:
    """A number for each row's keys. New ones are added to `slots`."""
    combined = np.zeros(len(batch), np.int64)
    for name in keys:
        column = (
            batch[name]
            if pa.types.is_dictionary(batch[name].type)
            else batch[name].dictionary_encode()
        )
        combined = combined * len(column.dictionary) + column.indices.to_numpy()
    codes, distinct = pd.factorize(combined)
    examples = np.empty(len(distinct), int)
    examples[codes] = np.arange(len(codes))
    found = zip(*(batch[name].take(examples).to_pylist() for name in keys), strict=True)
    return np.asarray(np.array([slots.setdefault(own, len(slots)) for own in found])[codes])


def _numbers(batch: pa.RecordBatch, name: str, ids: Ids, path: Path) -> Array:
    if name not in ids:
        return np.asarray(batch[name])
    names = batch[name].dictionary.to_pylist()
    numbers = ids[name].get_indexer(names)
    if (numbers < 0).any():
        raise ValueError(f"{path.name} has the unknown {name} {names[numbers.argmin()]!r}")
    return np.asarray(np.append(numbers, -1)[batch[name].indices.fill_null(-1).to_numpy()])
