"""Fetching a public data set from its publisher, on request."""

import gzip
import hashlib
import http.client
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.outputs import check_writable, resolve_path, staged_folder
from tissuefit.common.progress import progress

_CHUNK = 1 << 20
_TIMEOUT = 60


class Archive(NamedTuple):
    url: str
    size: int
    #: As published. BreakHis has none, so only its length and gzip's own checksum are checked.
    md5: str | None
    #: The folder that it unpacks to.
    folder: str


def _zenodo(record: int, name: str, size: int, md5: str) -> Archive:
    return Archive(f"https://zenodo.org/records/{record}/files/{name}.zip", size, md5, name)


_KATHER_TEST = _zenodo(1214456, "CRC-VAL-HE-7K", 800_276_929, "2fd1651b4f94ebd818ebf90ad2b6ce06")
DATA_SETS = {
    "kather2016": [
        _zenodo(
            53169,
            "Kather_texture_2016_image_tiles_5000",
            258_098_431,
            "0ddbebfc56344752028fda72602aaade",
        )
    ],
    "kather2019-val": [_KATHER_TEST],
    "kather2019": [
        _KATHER_TEST,
        _zenodo(1214456, "NCT-CRC-HE-100K", 11_690_284_003, "6fd702d11df6292bc054397ae038a464"),
    ],
    "breakhis": [
        Archive(
            "https://www.inf.ufpr.br/vri/databases/BreaKHis_v1.tar.gz",
            4_273_561_758,
            None,
            "BreaKHis_v1",
        )
    ],
}
_LC25000 = "https://academictorrents.com/details/7a638ed187a6180fd6e464b3666a6ea0499af4af"


def download(name: str, folder: Path) -> list[Path]:
    """Download and unpack a data set, unless ``folder`` has it. A stopped download resumes."""
    if name.lower() == "lc25000":
        raise TissuefitError(
            f"lc25000: its authors publish it only as a torrent. Get it from {_LC25000}, and "
            f"unzip it into {folder}."
        )
    if name.lower() not in DATA_SETS:
        raise TissuefitError(f"{name}: is not a data set. Choose from {', '.join(DATA_SETS)}.")
    archives = DATA_SETS[name.lower()]
    for archive in archives:
        if not resolve_path(folder / archive.folder).exists():
            part = resolve_path(folder / f"{archive.folder}.tissuefit-part")
            check_writable(part, overwrite=True)
            _fetch(archive, part)
            _unpack(archive, part)
            part.unlink()
    return [folder / archive.folder for archive in archives]


def _fetch(archive: Archive, part: Path) -> None:
    saved_bytes = part.stat().st_size if part.exists() else 0
    remedy = "Run it again, and it will go on from where it stopped."
    kinds = OSError, http.client.HTTPException
    if saved_bytes < archive.size:
        request = urllib.request.Request(archive.url, headers={"Range": f"bytes={saved_bytes}-"})
        with (
            explain_errors(f"{archive.url}: could not be downloaded", remedy, *kinds),
            urllib.request.urlopen(request, timeout=_TIMEOUT) as response,
            progress(f"Downloading {archive.folder}, MB", archive.size // _CHUNK) as advance,
        ):
            part.parent.mkdir(parents=True, exist_ok=True)
            with part.open(
                "ab" if response.status == http.client.PARTIAL_CONTENT else "wb"
            ) as file:
                advance(file.tell() // _CHUNK)
                while file.tell() <= archive.size and (chunk := response.read(_CHUNK)):
                    file.write(chunk)
                    advance(1)
    if (size := part.stat().st_size) < archive.size:
        raise TissuefitError(
            f"{archive.url}: stopped at {size:,} of {archive.size:,} bytes. {remedy}"
        )
    with part.open("rb") as saved:
        md5_matches = (
            not archive.md5 or hashlib.file_digest(saved, "md5").hexdigest() == archive.md5
        )
    if size > archive.size or not md5_matches:
        part.unlink()
        raise TissuefitError(
            f"{archive.url}: is not the file that was published, by its length or checksum. "
            "Run it again, to start afresh."
        )


def _unpack(archive: Archive, part: Path) -> None:
    damage = (zipfile.BadZipFile, tarfile.TarError, zlib.error, gzip.BadGzipFile, EOFError)
    with (
        staged_folder(part.parent) as scratch,
        explain_errors(f"{part}: cannot be unpacked", "Delete it, and run this again.", *damage),
        progress(f"Unpacking {archive.folder}"),
    ):
        unpacked = scratch / "all"
        if archive.url.endswith(".zip"):
            with zipfile.ZipFile(part) as members:
                members.extractall(unpacked)
        else:
            with gzip.open(part) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
                tar.extractall(unpacked, filter="data")
                while stream.read(_CHUNK):  # The checksum is at the very end.
                    pass
        inner = unpacked / archive.folder
        (inner if inner.is_dir() else unpacked).rename(scratch / archive.folder)
        shutil.rmtree(unpacked, ignore_errors=True)
