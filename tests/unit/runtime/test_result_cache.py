import pickle

from odp.runtime.result_cache import ResultCache

SECRET = "dummy-s3cret-salt"


def test_result_is_reused_and_is_not_stored_in_plain_text(tmp_path):
    path, calls = tmp_path / "cache", []

    def compute_result():
        calls.append(SECRET)
        return ["SELECT", SECRET]

    for _ in range(2):
        cache = ResultCache(path)
        cache.read_file()
        assert cache.get_or_compute(f"SELECT {SECRET}".encode(), compute_result) == ["SELECT", SECRET]
        cache.write_file()

    assert (len(calls), SECRET.encode() in path.read_bytes(), path.stat().st_mode & 0o777) == (1, False, 0o600)


def test_files_of_another_version_are_deleted(tmp_path):
    for name in ("cache", "cache.123-456"):
        (tmp_path / name).write_bytes(bytes(32) + pickle.dumps({b"key": pickle.dumps(SECRET)}))
    ResultCache(tmp_path / "cache").read_file()

    assert list(tmp_path.iterdir()) == []
