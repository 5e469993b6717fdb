import numpy as np

from qqcover.numerics.buffers import MIN_LENGTH, allocate_recycled


def test_memory_is_reused_only_after_its_last_view_is_freed():
    view = allocate_recycled(MIN_LENGTH).reshape(2, -1).T[:5]
    address = view.ctypes.data
    other = allocate_recycled(MIN_LENGTH)
    assert not np.shares_memory(view, other)
    del view
    assert allocate_recycled(MIN_LENGTH).ctypes.data == address
    assert address % 64 == 0
