import pytest

from fastcf import checks


def test_a_containers_memory_quota_is_respected(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_QUOTA_FILES", [tmp_path / "absent", quota := tmp_path / "quota"])
    quota.write_text("max\n")
    checks.check_memory(1.1e9, "This")
    quota.write_text(f"{10**9}\n")
    checks.check_memory(0.9e9, "This")
    with pytest.raises(MemoryError, match="1.1 GB of memory, and this container .* 1.0 GB"):
        checks.check_memory(1.1e9, "This")
