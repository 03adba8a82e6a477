"""Zip archives, in which Inspect and Anki now use Zstandard."""

import sys

from fastcf.checks import check_memory

if sys.version_info >= (3, 14):
    from zipfile import ZipFile

    from compression.zstd import ZstdFile
else:
    from backports.zstd import ZstdFile
    from backports.zstd.zipfile import ZipFile

__all__ = ["ZipFile", "ZstdFile", "member"]


def member(archive: ZipFile, name: str) -> bytes:
    check_memory(3 * archive.getinfo(name).file_size, f"Reading {name}")
    return archive.read(name)
