"""Where data sets are kept, and how their files get there."""

import os
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from schuss.errors import InputError


def data_folder() -> Path:
    import pooch

    return Path(os.environ.get("SCHUSS_DATA") or pooch.os_cache("schuss")).expanduser()


@contextmanager
def downloaded(folder: Path, origin: str, addresses: Mapping[str, str], advice: str) -> Iterator[Path]:
    """Give a temporary folder within `folder` that holds the files, for the caller to check them and move them out."""
    import pooch

    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16)
    logger = pooch.get_logger()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            logger.addFilter(_silence)  # Pooch would advise on a checksum of the compressed file
            print(f"Downloading {folder.name} from {origin}", file=sys.stderr)
            for file, address in addresses.items():
                pooch.retrieve(address, None, file, partial, downloader=downloader)
            yield Path(partial)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:  # those of requests are OSErrors
        raise InputError(f"cannot download {folder.name} ({error.__class__.__name__}); {advice}") from error
    finally:
        logger.removeFilter(_silence)


def _silence(_: object) -> bool:
    return False
