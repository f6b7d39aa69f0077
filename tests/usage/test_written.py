"""The search for what has just been written."""

from types import SimpleNamespace

import pytest

from hermesd_tmp.usage import written
from hermesd_tmp.usage.fall import Fall


@pytest.fixture
def slow_listings(monkeypatch):
    """Listing a directory named flood* takes a second of the search's clock, and nothing else takes any."""
    listed, real = [], written.tree.list_at
    monkeypatch.setattr(written.tree, "list_at", lambda path: (listed.append("/flood" in path), real(path))[1])
    monkeypatch.setattr(written, "time", SimpleNamespace(thread_time=lambda: sum(listed)))
    return listed


def flood(directory, count):
    directory.mkdir()
    for number in range(count):
        (directory / str(number)).touch()


def test_a_directory_that_is_slow_to_list_is_still_counted(tmp_path, slow_listings):
    flood(tmp_path / "flood", 2000)
    found = written.most_written(str(tmp_path), Fall(0, 2000, of_inodes=True), lambda: None)
    assert (found.path, found.files) == (str(tmp_path / "flood"), 2000)


def test_a_second_one_ends_the_search(tmp_path, slow_listings):
    for number in range(5):
        flood(tmp_path / f"flood{number}", 1)
    written.most_written(str(tmp_path), Fall(0, 5, of_inodes=True), lambda: None)
    assert sum(slow_listings) == 2
