"""The records of a file, of a data set on the hub, or of a table in memory."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from circuits.data.readers.layouts import file_records
from circuits.data.readers.records import Record
from circuits.data.readers.text_files import as_text, read_bytes
from circuits.errors import CircuitsError

Source = Any
"""A path, a hub name, a `datasets.Dataset`, a DataFrame, an Arrow table or a list of dicts."""
_ARROW = {b"PAR1": "parquet", b"ARROW1": "file", b"\xff\xff\xff\xff": "stream"}
_HUB = re.compile(r"(?:hf:/+(?:datasets/)?)?([\w-][\w.-]*/[\w.-]+)((?::[^:/]+){0,2})")
_FILE = re.compile(r"\.(?:jsonl?|ndjson|[ct]sv|txt|md|parquet|arrow|feather|gz|xlsx?)$", re.I)


def source_records(
    source: Source, keys: Collection[str], plain: Callable[[str, Path], Iterable[Record]]
) -> tuple[Path, list[Record]]:
    """With a name for messages. `plain` reads text that is neither JSON nor a table.

    A record has one of the `keys`. Outside a text, its row from 1 stands for its line.
    """
    if not isinstance(source, str | PathLike):
        return (name := Path(f"the {type(source).__name__}")), _rows(source, name)
    path = Path(source)
    if path.is_dir() and any((path / n).exists() for n in ("state.json", "dataset_dict.json")):
        return path, _rows(_data_set(path, "load_from_disk", str(path)), path)
    if not (path.exists() or path.parent.exists() or _FILE.search(path.name)) and (
        named := _HUB.fullmatch(path.as_posix())
    ):
        return path, _rows(_from_hub(path, named[1], named[2].split(":")[1:]), path)
    data = read_bytes(path)
    if kind := next((kind for mark, kind in _ARROW.items() if data.startswith(mark)), None):
        return path, _rows(_arrow(data, kind, path), path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CircuitsError(
            f"{path}: not a text file, but a workbook or an archive: save it as CSV"
        )
    return path, file_records(as_text(data, path), path, keys, lambda text: plain(text, path))


def _arrow(data: bytes, kind: str, path: Path) -> Any:
    import pyarrow
    from pyarrow import ipc, parquet

    try:
        if kind == "parquet":
            return parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
        return (ipc.open_file if kind == "file" else ipc.open_stream)(data).read_all()
    except (pyarrow.ArrowException, OSError) as error:
        raise CircuitsError(f"{path}: the table is damaged or cut off: {error}") from None


def _from_hub(path: Path, name: str, parts: list[str]) -> Any:
    """`parts` are a split, or a configuration and a split."""
    configuration, split = parts[:-1], parts[-1] if parts else None
    return _data_set(path, "load_dataset", name, *configuration, split=split)


def _data_set(path: Path, loader: str, *arguments: Any, **options: Any) -> Any:
    import datasets

    try:
        return getattr(datasets, loader)(*arguments, **options)
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        raise CircuitsError(
            f"{path} is no file, and cannot be loaded as a data set (on the hub, write "
            f"OWNER/NAME:SPLIT or OWNER/NAME:CONFIG:SPLIT): {' '.join(str(error).split())[:400]}"
        ) from None


def _rows(table: Any, name: Path) -> list[Record]:
    if type(table).__name__ in ("DatasetDict", "IterableDatasetDict"):
        if len(table) != 1:
            raise CircuitsError(
                f"{name} has the splits {', '.join(table)}: choose one, as in OWNER/NAME:SPLIT, "
                "FOLDER/SPLIT or data[SPLIT]"
            )
        (table,) = table.values()
    if hasattr(table, "with_format"):
        table = table.with_format("arrow")[:] if hasattr(table, "__len__") else list(table)
    elif hasattr(table, "to_arrow"):
        table = table.to_arrow()
    if hasattr(table, "to_pylist"):
        table = _as_written(table).to_pylist()
    elif hasattr(table, "iloc") and hasattr(table, "columns"):
        if not table.columns.is_unique:
            raise CircuitsError(f"{name} has two columns of one name")
        named = all(name and name not in table for name in table.index.names)
        table = table.reset_index(drop=not named)
        short = dict.fromkeys(table.select_dtypes("float32"), str)
        table = table.astype(short).astype(dict.fromkeys(short, float)).to_dict("records")
    if isinstance(table, bytes | Mapping) or not isinstance(table, Iterable):
        raise CircuitsError(
            "expected a path, a hub name, a Dataset, a DataFrame or a list of records, "
            f"not {type(table).__name__}"
        )
    return list(enumerate(map(_as_json, table), 1))


def _as_written(table: Any) -> Any:
    """In 32 bits, an answer of 0.1 would widen to 0.10000000149."""
    for number, column in enumerate(table.columns):
        if column.type == "float32":
            widened = column.cast("string").cast("float64")
            table = table.set_column(number, table.column_names[number], widened)
    return table


def _as_json(value: Any) -> Any:
    """As the same value in a file of JSON would be read."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _as_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, float):
        return Decimal(repr(value)) if math.isfinite(value) else value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value if isinstance(value, str | int | Decimal | None) else str(value)
