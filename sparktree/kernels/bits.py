"""Counts the set bits of a 64-bit word. Runs on the driver and on executors."""

from typing import Any

import numpy as np

from sparktree.kernels.jit import jit_internal


@jit_internal
def count_set_bits(word: Any) -> int:
    """Return the number of set bits in `word`. LLVM compiles this idiom to the processor's popcount instruction."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + (word >> np.uint64(2) & np.uint64(0x3333333333333333))
    word = word + (word >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64(word * np.uint64(0x0101010101010101) >> np.uint64(56)))
