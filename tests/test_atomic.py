import errno
import os
import shutil
import stat
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

from fastcf.atomic import replacing


def write(path, data=b"new"):
    with replacing(path) as file:
        file.write(data)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    write(tmp_path / "out", b"old")
    with pytest.raises(type(failure)), replacing(tmp_path / "out") as file:
        file.write(b"half")
        raise failure
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


def test_permissions_are_those_of_a_plain_write(tmp_path):
    ours, plain = tmp_path / "ours", tmp_path / "plain"
    write(ours)
    plain.write_bytes(b"")
    assert ours.stat().st_mode == plain.stat().st_mode
    ours.chmod(0o640)
    write(ours)
    assert stat.S_IMODE(ours.stat().st_mode) == 0o640


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    (path := tmp_path / "out").touch(0o444)
    if os.access(path, os.W_OK):  # root may write to any file
        monkeypatch.setattr(os, "access", lambda asked, _: asked != path)
    with pytest.raises(PermissionError):
        write(path)


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/out'"):
        write(tmp_path / "absent" / "out")


def python(code, *arguments, **options):
    command = [sys.executable, "-c", f"import sys; from fastcf.atomic import replacing\n{code}"]
    return subprocess.run([*command, *arguments], cwd=Path(__file__).parents[1], **options)


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_appended_to(tmp_path, name):
    (log := tmp_path / "log").write_bytes(b"old ")
    code = "print(1)\nwith replacing(sys.argv[1]) as file: file.write(b'new')\nprint(2)"
    with log.open("ab") as stdout:
        python(code, name, stdout=stdout, check=True)
    assert log.read_bytes() == b"old 1\nnew2\n"


def test_an_archive_is_whole_on_a_stream_that_appends(tmp_path):
    log = tmp_path / "log"
    with log.open("ab") as stream, replacing(f"/dev/fd/{stream.fileno()}") as file:  # noqa: SIM117
        with ZipFile(file, "w") as archive:
            archive.writestr("first", "one"), archive.writestr("second", "two")
    assert ZipFile(BytesIO(log.read_bytes())).read("second") == b"two"


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
def test_a_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "out").write_bytes(b"the old one")
    os.chown(path, 1234, 5678)
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    assert contents(tmp_path) == {"out": b"new"}


@pytest.mark.parametrize("new", [b"n", b"a longer one"])
def test_a_mounted_file_is_written_in_place(tmp_path, monkeypatch, new):
    write(tmp_path / "out", b"old")
    monkeypatch.setattr(os, "replace", failing(errno.EBUSY))
    write(tmp_path / "out", new)
    assert contents(tmp_path) == {"out": new}


def test_a_full_disk_spares_a_mounted_file(tmp_path, monkeypatch):
    def fill_up(source, file):
        file.write(source.read(2))
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "out", b"old")
    monkeypatch.setattr(os, "replace", failing(errno.EBUSY))
    monkeypatch.setattr(shutil, "copyfileobj", fill_up)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "out", b"a longer one")
    assert contents(tmp_path) == {"out": b"old"}


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
def test_another_users_file_stays_theirs(tmp_path, monkeypatch):
    (path := tmp_path / "out").write_bytes(b"the old one")
    os.chown(path, 1234, 5678)
    monkeypatch.setattr(os, "chown", failing(errno.EPERM))
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (1234, 5678, b"new")


def test_a_file_in_a_read_only_folder_is_written_in_place(tmp_path, monkeypatch):
    write(tmp_path / "out", b"old")
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path)
    with replacing(tmp_path / "out") as file:
        file.write(b"new")
        assert contents(tmp_path) == {"out": b"old"}
    assert contents(tmp_path) == {"out": b"new"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_a_full_device_is_named():
    with pytest.raises(OSError, match="No space.*/dev/full"):
        write("/dev/full")


def test_a_killed_writer_leaves_the_old_file(tmp_path):
    write(tmp_path / "out", b"old")
    code = "import os\nwith replacing(sys.argv[1]) as f: f.write(b'x'), f.flush(), os._exit(9)"
    assert python(code, tmp_path / "out").returncode == 9
    assert (tmp_path / "out").read_bytes() == b"old"


def test_a_failure_adds_nothing_to_a_stream(tmp_path):
    (log := tmp_path / "log").write_bytes(b"old")
    with log.open("ab") as stream:
        (tmp_path / "link").symlink_to(f"/dev/fd/{stream.fileno()}")
        with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "link") as file:
            file.write(b"half")
            raise KeyboardInterrupt
        write(tmp_path / "link")
    assert log.read_bytes() == b"oldnew"


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_a_draft_lies_beside_its_file_and_is_no_less_private(tmp_path):
    write(tmp_path / "out", b"old")
    (tmp_path / "out").chmod(0o600)
    with replacing(tmp_path / "out"):
        assert [each.stat().st_mode & 0o170777 for each in tmp_path.iterdir()] == [0o100600] * 2
