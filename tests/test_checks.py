import pytest

from fastcf import checks


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 10**9}),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": 10**9}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 10**9}),
    ],
    ids=["container", "batch job", "version 1"],
)
def test_a_memory_quota_is_respected(tmp_path, monkeypatch, membership, limits):
    monkeypatch.setattr(checks, "_ROOT", tmp_path)
    checks.check_memory(1.1e9, "This")
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    checks.check_memory(0.9e9, "This")
    with pytest.raises(MemoryError, match="1.1 GB of memory, and this container .* 1.0 GB"):
        checks.check_memory(1.1e9, "This")
