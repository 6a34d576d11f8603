"""The image sets' files: fetched from their publishers, checked, and read."""

import gzip
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from schuss.data.downloads import data_folder, downloaded
from schuss.data.images.pixels import Images
from schuss.errors import InputError

_IDX = tuple(f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
_BATCHES = (*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin")


@dataclass(frozen=True)
class Publication:
    folder: str
    address: str
    """Of the folder that holds the files, or of one archive with all of them."""
    checksums: Mapping[str, str]
    """The SHA-256 of each file's uncompressed contents, since mirrors compress differently."""
    classes: tuple[str, ...]


def _checksums(names: tuple[str, ...], digests: str) -> dict[str, str]:
    return dict(zip(names, digests.split(), strict=True))


PUBLICATIONS = {
    "mnist": Publication(
        "mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _checksums(
            _IDX,
            """ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db
            65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5
            0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7
            ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2""",
        ),
        tuple("0123456789"),
    ),
    "fashion-mnist": Publication(
        "fashion-mnist",
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        _checksums(
            _IDX,
            """c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
            bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
            5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
            0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34""",
        ),
        ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"),
    ),
    "cifar10": Publication(
        "cifar-10-batches-bin",
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        _checksums(
            _BATCHES,
            """cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5
            a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed
            bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67
            014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48
            755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add
            8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b""",
        ),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
}


def load_images(name: str) -> Images:
    """Read an image set from the folder that SCHUSS_DATA names, and download what is not there."""
    source = PUBLICATIONS[name]
    folder = data_folder() / source.folder
    if missing := [file for file in source.checksums if not (folder / file).is_file()]:
        _download(source, folder, missing)
    advice = "delete it, and Schuss will download it again"
    files = [_checked(folder / file, source, f"{folder / file} is damaged; {advice}") for file in source.checksums]
    digest = sha256("".join(source.checksums.values()).encode()).hexdigest()
    if name == "cifar10":  # a record is the label, and then the red, green and blue planes
        records = np.frombuffer(b"".join(files), np.uint8).reshape(-1, 3073)
        values, labels = records[:, 1:].reshape(-1, 3, 32, 32).copy(), records[:, 0].astype(np.int64)
        return Images(values, labels, len(files[-1]) // 3073, 2 / 255, -1.0, source.classes, digest)
    values = np.concatenate([np.frombuffer(file, np.uint8, offset=16) for file in files[::2]]).reshape(-1, 1, 28, 28)
    labels = np.concatenate([np.frombuffer(file, np.uint8, offset=8) for file in files[1::2]]).astype(np.int64)
    return Images(values, labels, len(files[-1]) - 8, 1 / 255, 0.0, source.classes, digest)


def _checked(path: Path, source: Publication, complaint: str) -> bytes:
    try:
        contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        contents = b""
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if sha256(contents).hexdigest() != source.checksums[path.name]:
        raise InputError(complaint)
    return contents


def _download(source: Publication, folder: Path, missing: list[str]) -> None:
    """A file reaches its place only once it is whole and checked."""
    archive = None if source.address.endswith("/") else source.address.rpartition("/")[2]
    origin = f"the archive {source.address}" if archive else source.address
    advice = (
        f"put {', '.join(missing)} from {origin} in {folder}, or set SCHUSS_DATA to the folder that holds {folder.name}"
    )
    addresses = {archive: source.address} if archive else {file: source.address + file for file in missing}
    with downloaded(folder, source.address, addresses, advice) as partial:
        if archive:
            _extract(partial / archive, missing)
        for file in missing:
            _checked(partial / file, source, f"the downloaded {file} is not the published file; {advice}")
            (partial / file).replace(folder / file)


def _extract(archive: Path, names: list[str]) -> None:
    """Copy out the files of those names. The archive's own paths are never written to."""
    with tarfile.open(archive) as members:
        for member in members:
            if (name := Path(member.name).name) in names and member.isfile() and (file := members.extractfile(member)):
                archive.with_name(name).write_bytes(file.read())
