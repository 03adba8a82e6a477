import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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
@pytest.mark.parametrize("may_give_away", [True, False])
def test_a_file_keeps_its_owner(tmp_path, monkeypatch, may_give_away):
    (path := tmp_path / "out").write_bytes(b"the old one")
    os.chown(path, 1234, 5678)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", failing(errno.EPERM))
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    assert contents(tmp_path) == {"out": b"new"}


@pytest.mark.parametrize("new", [b"n", b"a longer one"])
def test_a_mounted_file_is_written_in_place(tmp_path, monkeypatch, new):
    write(tmp_path / "out", b"old")
    monkeypatch.setattr(Path, "replace", failing(errno.EBUSY))
    write(tmp_path / "out", new)
    assert contents(tmp_path) == {"out": new}


def test_a_mounted_file_survives_a_full_disk(tmp_path, monkeypatch):
    def fill_up(source, file):
        file.write(source.read(2))
        failing(errno.ENOSPC)()

    write(tmp_path / "out", b"old")
    monkeypatch.setattr(Path, "replace", failing(errno.EBUSY))
    monkeypatch.setattr(shutil, "copyfileobj", fill_up)
    with pytest.raises(OSError, match="No space.*out'"):
        write(tmp_path / "out", b"a longer one")
    assert contents(tmp_path) == {"out": b"old"}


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


def test_sigterm_still_kills_and_leaves_no_draft(tmp_path):
    write(tmp_path / "out", b"old")
    code = "import signal\nwith replacing(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    assert python(code, tmp_path / "out").returncode == -signal.SIGTERM
    assert contents(tmp_path) == {"out": b"old"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_signal_handlers_are_left_as_they_were(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        write(tmp_path / "main")
        with ThreadPoolExecutor() as pool:
            pool.submit(write, tmp_path / "other").result()
    finally:
        assert signal.signal(signal.SIGTERM, before) is handler
    assert contents(tmp_path) == {"main": b"new", "other": b"new"}
