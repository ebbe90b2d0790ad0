import json

from anycl.runtime import disk_cache


def test_clearing_takes_only_the_caches_own_files(command, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path))
    disk_cache.write(disk_cache.entry_name("program", 1), bytes(2016))
    others = [tmp_path / "thesis.txt", next(tmp_path.iterdir()) / "notes.txt"]
    for path in others:
        path.write_text("mine")
    assert f"{tmp_path}: 0 kernels in 1 programs, 2 KiB of at most 1 GiB" in command("cache").output
    assert "Cleared 2 KiB" in command("cache", "clear").output
    assert json.loads(command("cache", "--json").output)["bytes"] == 0
    assert [path.read_text() for path in others] == ["mine", "mine"]
