import numpy as np

_BYTES = 30 * 2**20  # glibc adapts to blocks of up to 32 MiB


def keep_freed_memory() -> None:
    """Have the process reuse the memory of a refit's arrays, whose page faults would cost up to a tenth of its time.

    glibc gives freed memory back to the system until it has seen a larger block freed: see M_MMAP_THRESHOLD in
    mallopt(3).
    """
    np.empty(_BYTES, np.uint8)
