"""A matrix product as blocks so small that NumPy's BLAS neither repacks them nor starts threads."""

from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_info

from sb3_double.fast.operations import Array, Kernel

# In multiplications. For more, NumPy's BLAS would start threads that `torch.set_num_threads` does not limit.
LARGEST_BLOCK = 2**18
# Beyond these, repacking pays for itself, and so may torch's threads.
_LARGEST_PRODUCT, _THINNEST_BLOCK = 2**23, 4


@cache
def are_fast() -> bool:
    """OpenBLAS skips the repacking only in its AVX-512 kernels. With its others, blocks are slower than torch."""
    return any(pool.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") for pool in threadpool_info())


def suit(left_shape: tuple[int, ...], right_shape: tuple[int, ...]) -> bool:
    n_rows, n_inner, n_columns = left_shape[-2], left_shape[-1], right_shape[-1]
    is_small = n_rows * n_inner * n_columns <= _LARGEST_PRODUCT
    return is_small and _block_length(n_inner, min(n_rows, n_columns)) >= _THINNEST_BLOCK and are_fast()


def product(out: Array, left: Array, right: Array) -> list[Kernel]:
    """Cuts the longer side of `out`."""
    if len(out) < out.shape[1]:
        return product(out.T, right.T, left.T)
    if left.strides[1] == right.strides[0] == out.itemsize and right.strides[1] != out.itemsize:
        by_rows = np.empty(right.shape, right.dtype)  # rows times columns is BLAS's one slow order
        return [partial(np.copyto, by_rows, right), *product(out, left, by_rows)]
    length = _block_length(*right.shape)
    whole = len(out) // length * length
    left_blocks, out_blocks = (x[:whole].reshape(-1, length, x.shape[1]) for x in (left, out))
    rest = [partial(np.matmul, left[whole:], right, out[whole:])] if whole < len(out) else []
    return [partial(np.matmul, left_blocks, right, out_blocks), *rest]


def _block_length(n_inner: int, breadth: int) -> int:
    """A power of two, which fills the vector registers."""
    return 1 << (LARGEST_BLOCK // (n_inner * breadth)).bit_length() >> 1
