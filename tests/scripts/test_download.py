import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from reproduce.download import EEDI_SHA256, DownloadError, fetch

pytest.importorskip("pooch")

CONTENT = b"question_id,user_id,is_correct\n1,2,1\n"
SHA256 = {"log.csv": hashlib.sha256(CONTENT).hexdigest()}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def served(tmp_path):
    path = tmp_path / "served" / "log.csv"
    path.parent.mkdir()
    path.write_bytes(CONTENT)
    return path


@pytest.fixture
def url(served):
    handler = partial(SimpleHTTPRequestHandler, directory=served.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_file_is_downloaded_once(url, served, tmp_path):
    folder = fetch(url, SHA256, tmp_path / "cache")
    served.unlink()
    assert fetch(url, SHA256, folder) == folder
    assert (folder / "log.csv").read_bytes() == CONTENT


def test_a_damaged_copy_is_replaced(url, tmp_path):
    (tmp_path / "log.csv").write_bytes(CONTENT[:-3])
    assert (fetch(url, SHA256, tmp_path) / "log.csv").read_bytes() == CONTENT


def test_a_file_with_another_hash_is_not_kept(url, served, tmp_path):
    served.write_bytes(CONTENT + b"1,3,0\n")
    with pytest.raises(DownloadError, match="log.csv is not the expected file"):
        fetch(url, SHA256, tmp_path / "cache")
    assert not any((tmp_path / "cache").iterdir())


def test_a_file_that_has_gone_is_reported(url, served, tmp_path):
    served.unlink()
    with pytest.raises(DownloadError, match="Could not download .*log.csv .*404"):
        fetch(url, SHA256, tmp_path)


def test_offline_it_says_which_files_to_put_where(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    with pytest.raises(DownloadError, match="If you are offline, get log.csv") as caught:
        fetch(url, SHA256, tmp_path)
    assert url in str(caught.value)
    assert str(tmp_path) in str(caught.value)


def test_the_pinned_hashes_are_those_of_the_real_files(data_dir):
    for name, digest in EEDI_SHA256.items():
        assert hashlib.sha256((data_dir / "eedi-csc311" / name).read_bytes()).hexdigest() == digest
