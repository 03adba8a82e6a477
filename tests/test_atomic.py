import os
import stat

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


def test_a_read_only_file_is_kept(tmp_path):
    (path := tmp_path / "out").touch(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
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
