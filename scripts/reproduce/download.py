"""Fetches the Eedi data, which may not be shipped with the library."""

from collections.abc import Mapping
from pathlib import Path

from fastcf.extras import import_extra

EEDI_TERMS = (
    "The data is Eedi's, from the NeurIPS 2020 Education Challenge, as cut for the University of "
    "Toronto's CSC311. Its licence is reported to be CC BY-NC-ND 4.0."
)
EEDI_URL = (
    "https://raw.githubusercontent.com/Zoe0123/Diagnostic-Question-Challenge/"
    "e6a33abf69b53598402e598c7856cd8b14a6425f/data/"
)
EEDI_SHA256 = {
    "train_data.csv": "f36d362105a67cf9a2c9ffa0473d8f86c1e9ce090cacb7eff8d72a86dafe8f07",
    "valid_data.csv": "d2aa18534b42aacde56858b3b3b1ee81e88d0368a60e49cd8a79731b2d99c22a",
    "test_data.csv": "8cf0b0e3ce05028ce2a4b434f99eab63629f9670c2d99ce87e5c848e723bd81c",
}


class DownloadError(OSError):
    """A file could not be fetched, or is not the one expected."""


def fetch_eedi() -> Path:
    """The folder, in the user's cache, that holds Eedi's training, validation and test files."""
    cache = import_extra("pooch", "download").os_cache("fastcf")
    return fetch(EEDI_URL, EEDI_SHA256, cache / "eedi-csc311")


def fetch(url: str, sha256: Mapping[str, str], folder: Path) -> Path:
    """Download each file that `folder` lacks, or holds with another hash; return the folder."""
    pooch = import_extra("pooch", "download")
    for name, digest in sha256.items():
        try:
            pooch.retrieve(url + name, f"sha256:{digest}", name, folder)
        except ValueError as error:
            raise DownloadError(
                f"{url}{name} is not the expected file, and was discarded: {error}"
            ) from error
        except OSError as error:  # requests' errors among them
            reply = getattr(error, "response", None)
            cause = type(error).__name__ if reply is None else f"HTTP {reply.status_code}"
            raise DownloadError(
                f"Could not download {url}{name} ({cause}). If you are offline, "
                f"get {', '.join(sha256)} from that address on another machine, and put them in "
                f"{folder}."
            ) from error
    return folder
