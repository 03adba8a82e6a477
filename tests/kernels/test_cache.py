import errno
import os
import shutil
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen

import fastcf
from fastcf.kernels.runtime import cache
from fastcf.kernels.runtime.jit import kernel


def twice(x):
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def compiles(argument=21):
    """Whether a kernel that is new to this process has to compile. It must work either way."""
    dispatcher = kernel(twice)
    assert dispatcher(argument) == 2 * argument
    return bool(dispatcher.stats.cache_misses)


def test_each_signature_compiles_once(folder):
    assert [compiles(1), compiles(0.5), compiles(1), compiles(0.5)] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage",
    [lambda saved: b"", lambda saved: saved[:999], lambda saved: saved.replace(b"wice", b"wicE")],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    compiles()
    (file,) = folder.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_full_disk_costs_only_time(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert [compiles(), compiles()] == [True, True]
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_two_cpus_never_write_one_file(folder, monkeypatch):
    """Each finds the folder empty, as in a race."""
    names = []
    for cpu in "first", "second":
        monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _, cpu=cpu: ("x86_64", cpu, ""))
        compiles()
        (file,) = (path for path in folder.rglob("*") if path.is_file())
        names.append(file.name)
        file.unlink()
    assert names[0] != names[1]


def test_an_edit_in_any_folder_of_the_kernels_compiles_them_again(folder, monkeypatch):
    package = shutil.copytree(
        Path(fastcf.__file__).parent, folder / "fastcf", ignore=shutil.ignore_patterns("*.nbc")
    )
    digests = [cache.source_digest(package)]
    assert digests == [cache._SOURCE_DIGEST]
    (package / "kernels/irt/deeper").mkdir()
    for name in "arrays.py", "kernels/runtime/special.py", "kernels/irt/deeper/new.py":
        with (package / name).open("a") as file:
            file.write("# edited\n")
        digests.append(cache.source_digest(package))
    assert len(set(digests)) == 4

    compiles()
    monkeypatch.setattr(cache, "_SOURCE_DIGEST", digests[-1])
    assert compiles()


def test_a_terminal_is_told_once_and_only_of_our_compiling(folder, monkeypatch, capsys):
    monkeypatch.setattr(cache, "on_terminal", lambda: True)
    cache._announce_compiling.cache_clear()
    made = {}
    exec("def halve(x): return x / 2", made)  # it has no module, like those of SymPy's lambdify
    assert numba.njit(made["halve"])(3) == 1.5
    assert not capsys.readouterr().err
    compiles(1), compiles(0.5)
    assert capsys.readouterr().err.count("compiling") == 1
