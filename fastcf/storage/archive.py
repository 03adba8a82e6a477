"""The container: an uncompressed zip of header.json and .npy files."""

import io
import json
import math
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from numpy.lib import format as npy

from fastcf import __version__
from fastcf.arrays import Array
from fastcf.atomic import replacing
from fastcf.checks import refusing_damage

FORMAT_VERSION = 2

_HEADER = "header.json"
_FIRST_NAME_AT = 30  # bytes into a zip file


def write_archive(
    path: str | PathLike[str], contents: dict[str, Any], arrays: dict[str, Array]
) -> None:
    header = {"format": "fastcf", "version": FORMAT_VERSION, "written_by": __version__} | contents
    # A bare ZipInfo has a fixed date, so the same model always gives the same bytes.
    with replacing(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    foreign = ValueError(f"{path} is not a fastcf model file.")
    with Path(path).expanduser().open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        # A zip's directory is at its end, so only its first bytes can identify a truncated one.
        if file.read(_FIRST_NAME_AT + len(_HEADER))[_FIRST_NAME_AT:] != _HEADER.encode():
            raise foreign
        size = file.seek(0, io.SEEK_END)
        with as_damage(path):
            archive = _open_zip(file, size)
            header = json.loads(archive.read(_HEADER))
        if not isinstance(header, dict) or header.get("format") != "fastcf":
            raise foreign
        version = header.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, from fastcf {header.get('written_by')}. "
                f"This fastcf ({__version__}) reads up to version {FORMAT_VERSION}: upgrade it."
            )
        with as_damage(path):
            if version not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"there is no format version {version!r}")
            names = [name for name in archive.namelist() if name != _HEADER]
            return header, {name: _read_array(archive, name) for name in names}


def as_damage(path: str | PathLike[str]) -> AbstractContextManager[None]:
    return refusing_damage(f"{path} is damaged", "Copy or save the model again.")


def _open_zip(file: io.BufferedIOBase, size: int) -> ZipFile:
    try:
        archive = ZipFile(file)
    except BadZipFile:
        raise ValueError("its end is missing or unreadable, as in a truncated copy") from None
    # With no compression, the size of the file bounds the memory that it can ask for.
    members = archive.infolist()
    if any(member.compress_type for member in members):
        raise ValueError("it has compressed parts, which fastcf never writes")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ValueError("its parts claim more bytes than it has")
    return archive


def _read_array(archive: ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the npy format")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} claims the shape {shape}, which does not match its size")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)  # as kernels take them
