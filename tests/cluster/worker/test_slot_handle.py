import mmap
import os

from mr_dag.cluster.worker import slot_handle


def test_a_position_is_shared_under_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(slot_handle._shared_word(), "r+b") as file, mmap.mmap(file.fileno(), 8) as word:
        assert word[:] == b"\xff" * 8
        word[:] = b"position"
        assert os.pread(file.fileno(), 8, 0) == b"position"
