import os

from tissuefit.common import cache


def test_past_the_limit_the_oldest_entries_go_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path))
    monkeypatch.setenv("TISSUEFIT_CACHE_GB", "250e-9")
    (mine := tmp_path / "mine.safetensors").write_bytes(bytes(1000))
    os.utime(mine, (0, 0))
    entries = [cache.entry_path(".trial.safetensors", number) for number in range(4)]
    for age, entry in enumerate(entries, 1):
        cache.store(entry, bytes(100))
        os.utime(entry, (age, age))
    assert set(tmp_path.iterdir()) == {mine, *entries[2:]}
    assert (cache.cache_info()["entries"], cache.cache_info()["bytes"]) == (2, 200)
    cache.clear_cache()
    assert list(tmp_path.iterdir()) == [mine]
