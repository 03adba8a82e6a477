import copy
import io
import json
import pickle
import random
import zipfile

import numpy as np
import pytest

import fastcf
from fastcf.storage.archive import read_archive, write_archive


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # hundreds of files are written here
    return tmp_path / "model.npz"


def test_foreign_files(path):
    plain = io.BytesIO()
    np.savez(plain, a=np.arange(3))
    other = io.BytesIO()
    with zipfile.ZipFile(other, "w") as archive:
        archive.writestr("header.json", "{}")
    for data in b"", b"user,item\n" * 9, pickle.dumps([1]), plain.getvalue(), other.getvalue():
        path.write_bytes(data)
        with pytest.raises(ValueError, match="model.npz is not a fastcf model file"):
            fastcf.load(path)


def test_truncated_files(fixtures, path):
    data = (fixtures / "knn.npz").read_bytes()
    for size in [*range(41, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated"):
            fastcf.load(path)


@pytest.mark.parametrize(
    ("version", "message"), [(3, "version 3, from fastcf 9.0.*upgrade"), ("1", "damaged")]
)
def test_other_versions(path, version, message):
    write_archive(path, {"version": version, "written_by": "9.0"}, {})
    with pytest.raises(ValueError, match=message):
        fastcf.load(path)


@pytest.mark.parametrize(
    ("dtype", "shape", "compression", "message"),
    [
        ("<f8", (10**15,), zipfile.ZIP_STORED, "claims the shape"),
        ("|O", (1,), zipfile.ZIP_STORED, "not numbers"),
        ("<f8", (1,), zipfile.ZIP_DEFLATED, "compressed"),
    ],
)
def test_arrays_are_refused_before_they_are_read(path, dtype, shape, compression, message):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", json.dumps({"format": "fastcf", "version": 1}))
        with archive.open("0.npy", "w") as member:
            header = {"descr": dtype, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            member.write(bytes(8))
    with pytest.raises(ValueError, match=message):
        fastcf.load(path)


def test_a_zip_that_claims_huge_parts_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", "{}")
        archive.getinfo("header.json").file_size = 2**50
    with pytest.raises(ValueError, match="claim more bytes"):
        fastcf.load(path)


def with_entry(position, value):
    def change(array):
        array = array.copy()
        array[position] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("knn", "start", with_entry(1, 10**6), "ordered table"),
        ("knn", "start", with_entry(-1, 10**6), "ordered table"),
        ("knn", "start", lambda a: a[1:], "wrong shape"),
        ("knn", "column", with_entry(-1, 8), "ordered table"),
        ("knn", "column", lambda a: a[::-1], "ordered table"),
        ("knn", "value", with_entry(0, 2), "ordered table"),
        ("knn", "column", lambda a: a.astype(np.int32), "wrong type"),
        ("knn", "_trained", with_entry(0, 2), "out of range"),
        ("knn", "_trained", lambda a: a[1:], "wrong shape"),
        ("item-mean", "_item_rates", with_entry(0, 1), "out of range"),
        ("gradient-irt", "_ability", with_entry(0, np.nan), "out of range"),
        ("gradient-irt", "_ability", lambda a: a[:, :0], "empty"),
        ("gradient-irt", "_difficulty", lambda a: np.tile(a, 2), "wrong shape"),
        ("autoencoder", "_item_weights", lambda a: a[:, 1:], "wrong shape"),
        ("irt", "_given", with_entry((2, 0), np.nan), "guess out of range"),
        ("irt", "_population", with_entry(1, 0), "no spread"),
        ("als", "_item_vectors", lambda a: np.full_like(a, -1), "constant lane"),
        ("factor-model", "_user_prior", lambda a: a[::-1], "no precision"),
    ],
)
def test_altered_arrays(fixtures, path, name, field, change, message):
    header, arrays = read_archive(fixtures / f"{name}.npz")
    state = header["model"]["state"]
    nodes = state | dict(zip(["start", "column", "value"], state["_answers"]["rows"], strict=True))
    arrays[nodes[field]["array"]] = change(arrays[nodes[field]["array"]])
    write_archive(path, header, arrays)
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        fastcf.load(path)


def first_member(header):
    return header["model"]["state"]["_batches"][0]["model"]


def give_a_member_other_items(header):
    header["vocabularies"].append(list("abcdefgh"))
    first_member(header)["state"]["_items"] = {"vocabulary": len(header["vocabularies"]) - 1}


def misplace_a_generator(header):
    state = {"dict": [["bit_generator", "MT19937"], ["state", {"dict": [["pos", 10**6]]}]]}
    header["model"]["parameters"]["random_state"] = {"generator": state}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h: h["model"].update({"class": "load"}), "not one of fastcf's models"),
        (lambda h: h["model"]["parameters"].update(n_estimators=-1), "n_estimators must be"),
        (lambda h: h["model"]["state"].update(predict=1), "predict is missing or unexpected"),
        (lambda h: h["model"]["state"].update(_batches=[]), "wrong type"),
        (lambda h: h["model"]["state"].clear(), "not fitted"),
        (lambda h: first_member(h)["state"].clear(), "wrong type"),
        (lambda h: h["vocabularies"].append([7, "7"]), "listed twice"),
        (give_a_member_other_items, "does not match its ensemble"),
        (misplace_a_generator, "pos must be"),
    ],
)
def test_altered_headers(fixtures, path, change, message):
    header, arrays = read_archive(fixtures / "bagging.npz")
    change(header)
    write_archive(path, header, arrays)
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        fastcf.load(path)


def load_or_none(path):
    try:
        return fastcf.load(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
        return None


def test_fuzzed_bytes_are_refused_or_change_nothing(saved, expected, path):
    rng, original = random.Random(0), saved.read_bytes()
    chances = fastcf.load(saved).predict_proba(expected)
    for _ in range(100):
        data, at = bytearray(original), rng.randrange(len(original))
        data[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 1, 8]))
        path.write_bytes(data)
        if model := load_or_none(path):
            np.testing.assert_array_equal(model.predict_proba(expected), chances)


def alter_an_array(header, arrays, rng):
    name = rng.choice(list(arrays))
    array = arrays[name]
    odd = [0, 1, -1, 2, 127, 255, 2**31, 2**32 - 1, 1e-300, 1e11, -1e11, 1e300, np.nan, np.inf]
    with np.errstate(all="ignore"):
        value = np.array(rng.choice(odd)).astype(array.dtype)
        poked = array.copy()
        poked.flat[rng.randrange(array.size or 1) :: 50] = value
        cast = array.astype(rng.choice(["u1", "i1", "u4", "i8", "f4", "f8", ">f8", "?"]))
    arrays[name] = rng.choice([
        poked, poked, poked, np.full_like(array, value), cast, array[1:], array[..., :-1],
        array[:0], array[::-1], array.T, array[None], np.concatenate([array, array], axis=-1),
    ])  # fmt: skip


def slots(node):
    """Each place in a tree of JSON, as a container and a key."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def alter_the_header(header, arrays, rng):
    (parent, key), (donor, donor_key) = rng.sample(list(slots(header)), 2)
    odd = [None, True, False, 0, -1, 3, 10**30, 0.5, "", "item", [], {}, {"float": "nan"}]
    parent[key] = rng.choice([rng.choice(odd), copy.deepcopy(donor[donor_key])])
    if rng.random() < 0.15:
        del parent[key]


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
@pytest.mark.parametrize("alter", [alter_an_array, alter_the_header])
def test_fuzzed_contents_are_refused_or_usable(saved, expected, newcomer, path, alter):
    rng, original = random.Random(0), read_archive(saved)
    for _ in range(60):
        header, arrays = copy.deepcopy(original)
        alter(header, arrays, rng)
        write_archive(path, header, arrays)
        if model := load_or_none(path):
            for version, pairs in (model, expected), (model.fold_in(newcomer), newcomer):
                if not hasattr(model, "classes_"):  # partial credit gives an unknown item NaN
                    pairs = pairs[pairs["item_id"].isin(model.item_ids_.astype(str))]
                chances = version.predict_proba(pairs)
                assert ((chances >= 0) & (chances <= 1)).all()
