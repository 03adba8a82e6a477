"""The table of reviews in Anki's collection, or in a package or backup of one."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from fastcf.checks import check_memory, refusing_damage, require
from fastcf.data.readers.errors import ReadError

SQLITE = b"SQLite format 3\0"
_PACKAGES = {".apkg", ".colpkg"}
SUFFIXES = {".anki2", ".anki21", *_PACKAGES}
# The newest first. Beside it, the oldest only tells an old Anki to upgrade.
_COLLECTIONS = "collection.anki21b", "collection.anki21", "collection.anki2"
_REVIEWS = "SELECT id, cid, ease, factor, time, type FROM revlog ORDER BY id"


def reviews(path: Path, source: str) -> pd.DataFrame:
    path.stat()  # which names a missing file
    if (journal := Path(f"{path}-wal")).exists() and journal.stat().st_size:
        raise ReadError(f"{source} is open in Anki, and lacks its latest reviews. Close Anki.")
    damage = refusing_damage(f"{source} is damaged or is not Anki's", "Export it again.")
    with damage, TemporaryDirectory() as folder:
        file = _unpacked(path, Path(folder, "anki")) if path.suffix.lower() in _PACKAGES else path
        # As immutable, it is never locked, and gets no files beside it.
        address = f"{file.absolute().as_uri()}?immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            require(("revlog",) in tables.fetchall(), "it has no table revlog")
            found = pd.read_sql_query(_REVIEWS, database)
    if found.empty:
        raise ReadError(f"{source} has no reviews. Export it with its scheduling information.")
    return found


def _unpacked(package: Path, file: Path) -> Path:
    from fastcf.data.readers.archives import ZipFile, ZstdFile

    with ZipFile(package) as archive, file.open("wb") as copy:
        names = [name for name in _COLLECTIONS if name in archive.namelist()]
        require(names, "it has no collection")
        packed = archive.open(names[0])
        with packed, ZstdFile(packed) if names[0] == _COLLECTIONS[0] else packed as stream:
            while block := stream.read(2**24):
                check_memory(copy.tell(), "This collection")
                copy.write(block)
    return file
