import os

import torch

from ccnf_torch.features import cache


def test_least_recently_used_entries_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("CCNF_CACHE", str(tmp_path))
    monkeypatch.setenv("CCNF_CACHE_MB", "1")
    unrelated_file = tmp_path / "00/holiday.jpg"
    unrelated_file.parent.mkdir()
    unrelated_file.write_text("not an entry")
    os.utime(unrelated_file, (0, 0))
    paths = [cache.get_entry_path(index) for index in range(200)]

    for index, path in enumerate(paths):
        cache.write_tensors(path, {"x": torch.zeros(5000)})
        os.utime(path, (index, index))
        assert cache.read_tensors(paths[0]) is not None
        assert sum(path.stat().st_size for path in paths if path.exists()) <= 1e6

    kept = [index for index, path in enumerate(paths) if path.exists()]
    assert kept == [0, *range(201 - len(kept), 200)] and len(kept) >= 44
    assert unrelated_file.exists()
