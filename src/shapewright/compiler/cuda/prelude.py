"""Where CUDA spells a helper otherwise than C does."""

from __future__ import annotations

from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude
from shapewright.ir.nodes import DType

# Without the bound, nvcc may use more registers than a block of that size can have.
_BLOCK_OF = """\
#ifdef __CUDACC__
#define BLOCK_OF(threads) __launch_bounds__(threads)
#else
#define BLOCK_OF(threads)
#endif"""
_MMA = """\
static __device__ inline void mma_tiles(int32_t *c, unsigned ldc, const int8_t *a, unsigned lda,
                                        const int8_t *b, unsigned ldb) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, signed char, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, signed char, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, int> sums;
  wmma::load_matrix_sync(left, a, lda);
  wmma::load_matrix_sync(right, b, ldb);
  wmma::load_matrix_sync(sums, c, ldc, wmma::mem_row_major);
  wmma::mma_sync(sums, left, right, sums);
  wmma::store_matrix_sync(c, sums, ldc, wmma::mem_row_major);
  __syncwarp();
}"""


class DevicePrelude(Prelude):
    storage = "static __device__"

    def block_of(self, threads: int) -> str:
        self.declare(_BLOCK_OF)
        return f"BLOCK_OF({threads})"

    def mma(self) -> str:
        self.declare(_MMA)
        return "mma_tiles"

    def _reinterpretation(self, source: DType, dtype: DType) -> str:
        """C++ does not let a union do this."""
        self.include("string.h")
        return f"{SCALAR_TYPES[dtype]} b; memcpy(&b, &a, sizeof b); return b;"
