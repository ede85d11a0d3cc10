"""A kernel that addresses a matrix as the Structural kernels do. Import it in a Triton process."""

import triton
import triton.language as tl

from retentia.kernels.structural.fused import load_tile, store_tile


@triton.jit
def doubling_kernel(matrix, height):
    rows, columns = height - 2 + tl.arange(0, 2), tl.arange(0, 16)  # in 32 bits
    store_tile(matrix, rows, columns, height, 16, 2 * load_tile(matrix, rows, columns, height, 16))
