"""A file's table, whatever its format. Libraries are handed open files, so a path is never a glob or a URL."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from schuss.data.tables import limits
from schuss.data.tables.delimited import read_delimited
from schuss.data.tables.names import listed
from schuss.data.tables.table import Grid
from schuss.data.tables.workbooks import WORKBOOKS, read_workbook
from schuss.errors import InputError

_COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
_REFUSED = {
    "a pickle, which can run code when it is read": ".pkl .pickle .joblib .pt .pth",
    "an HDF5 or NetCDF file": ".h5 .hdf .hdf5 .nc",
    "a database": ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf .sql",
    "a file of R's": ".rds .rda .rdata",
    "a file of arrays": ".npy .npz .mat",
    "a file of sparse rows": ".libsvm .svm",
    "an Avro file": ".avro",
    "a document": ".pdf .doc .docx .odt .numbers .ipynb",
    "an image": ".png .jpg .jpeg",
    "an archive of a kind that Schuss cannot unpack": ".7z .rar .z",
}
_DAMAGES = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError)


def read_file(path: Path, sheet: str | None, encoding: str | None) -> Grid | pd.DataFrame:
    with _unpacked(path) as (suffix, file):
        for kind in (kind for kind, suffixes in _REFUSED.items() if suffix in suffixes.split()):
            raise InputError(f"{path.name} is {kind}; save its table as CSV or Parquet, or pass a DataFrame")
        if sheet is not None and suffix not in WORKBOOKS:
            raise InputError("--sheet is for workbooks, such as .xlsx files; leave it out")
        if suffix not in (*WORKBOOKS, *_FORMATS):
            return read_delimited(path.name, file, encoding)
        if suffix != path.suffix.lower():  # these formats are not read from start to end
            file = io.BytesIO(b"".join(limits.blocks_of(path.name, file)))
        if suffix in WORKBOOKS:
            return read_workbook(path.name, file, sheet)
        kind, read = _FORMATS[suffix]
        try:
            return read(file)
        except InputError as error:
            raise InputError(f"{path.name}{error}") from None
        except Exception as error:  # each library has its own, and an ImportError says what to install
            raise InputError(f"cannot read {path.name} as {kind} ({error!s:.300})") from None


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the file within any compression and archive, and its suffix."""
    with ExitStack() as files:
        file: Any = files.enter_context(path.open("rb"))
        name = path.name.lower()
        try:
            if (suffix := Path(name).suffix) in _COMPRESSIONS:
                name = Path(name).stem + ".tar" * (suffix == ".tgz")
                file = files.enter_context(_COMPRESSIONS[suffix](file))
            if name.endswith(".zip"):
                folder = zipfile.ZipFile(file)
                file = folder.open(name := _only(path, (each for each in folder.namelist() if each[-1] != "/")))
            elif name.endswith(".tar"):
                tape = files.enter_context(tarfile.open(fileobj=file, mode="r:"))
                file = tape.extractfile(name := _only(path, (each.name for each in tape if each.isfile())))
            yield Path(name.lower()).suffix, file
        except _DAMAGES as error:
            raise InputError(f"{path.name} is damaged ({error}); fetch or save it again") from None
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise InputError(f"cannot unpack {path.name} ({error}); unpack it first") from None


def _only(archive: Path, members: Iterable[str]) -> str:
    """The one member that is neither hidden nor a description."""
    names = [name for name in members if not PurePosixPath(name).name.startswith(".")]
    prose = ("readme", "license", "licence", "index", ".names", ".md", ".pdf", ".doc", ".docx")
    tables = [name for name in names if not {PurePosixPath(name.lower()).stem, Path(name.lower()).suffix} & {*prose}]
    if len(tables := tables or names) != 1:
        raise InputError(f"{archive.name} holds {listed(tables, 8) or 'nothing'}; unpack it, and name one table")
    return tables[0]


def _parquet(file: IO[bytes]) -> pd.DataFrame:
    from pyarrow import parquet

    stored = parquet.ParquetFile(file)
    limits.check_size("", stored.metadata.num_rows, stored.metadata.num_columns)
    return stored.read().to_pandas()


def _arff(file: IO[bytes]) -> pd.DataFrame:
    from scipy.io.arff import loadarff

    return pd.DataFrame(loadarff(io.TextIOWrapper(file, "utf-8"))[0])


def _html(file: IO[bytes]) -> pd.DataFrame:
    if len(tables := pd.read_html(file, thousands=None, keep_default_na=False)) > 1:
        raise InputError(f" has {len(tables)} tables; choose one with pandas.read_html, and pass that")
    return tables[0]


_json = partial(pd.read_json, dtype=False, precise_float=True)
_FORMATS: dict[str, tuple[str, Callable[[Any], pd.DataFrame]]] = {
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", _parquet)),
    **dict.fromkeys((".feather", ".arrow"), ("Feather", pd.read_feather)),
    **dict.fromkeys((".jsonl", ".ndjson"), ("JSON lines", partial(_json, lines=True))),
    **dict.fromkeys((".html", ".htm"), ("HTML", _html)),
    **dict.fromkeys((".sav", ".zsav"), ("SPSS", pd.read_spss)),
    ".json": ("JSON records or columns; call it .jsonl if it has a record on each line", _json),
    ".orc": ("ORC", pd.read_orc),
    ".xml": ("XML", partial(pd.read_xml, parser="etree")),
    ".dta": ("Stata", pd.read_stata),
    ".sas7bdat": ("SAS", partial(pd.read_sas, format="sas7bdat")),
    ".xpt": ("SAS", partial(pd.read_sas, format="xport")),
    ".arff": ("ARFF", _arff),
}
