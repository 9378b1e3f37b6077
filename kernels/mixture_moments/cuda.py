"""cuBLAS gives the posteriors. A program then sums one tile of one run's moments, in order."""

import triton
import triton.language as tl
from torch import Tensor

from codebooklearn.core.memory import in_chunks
from codebooklearn.kernels.mixture_moments import posteriors, terms_of

TILING = {"GAUSSIANS": 64, "TERMS": 64, "POINTS": 64, "num_warps": 4}


def mixture_moments(points: Tensor, offsets: Tensor, coefficients: Tensor) -> Tensor:
    n_runs, (n_terms, n_gaussians) = len(offsets) - 1, coefficients.shape
    out = points.new_zeros(n_runs, n_gaussians, n_terms)
    if n_runs and len(points):
        terms = terms_of(points)
        shares = in_chunks(
            lambda rows: posteriors(terms[rows], coefficients),
            len(terms),
            8 * n_gaussians,
            out.device,
        )
        tiles = triton.cdiv(n_gaussians, TILING["GAUSSIANS"]), triton.cdiv(n_terms, TILING["TERMS"])
        kernel[(n_runs, *tiles)](shares, terms, offsets, out, n_gaussians, n_terms, **TILING)
    return out


@triton.jit(do_not_specialize=["n_gaussians", "n_terms"])
def kernel(
    shares, terms, offsets, out, n_gaussians, n_terms,
    GAUSSIANS: tl.constexpr, TERMS: tl.constexpr, POINTS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(0).to(tl.int64)
    gaussians = tl.program_id(1) * GAUSSIANS + tl.arange(0, GAUSSIANS)[:, None]
    columns = tl.program_id(2) * TERMS + tl.arange(0, TERMS)[None, :]
    first, end = tl.load(offsets + run), tl.load(offsets + run + 1)
    sums = tl.zeros((GAUSSIANS, TERMS), tl.float32)
    while first < end:
        rows = first + tl.arange(0, POINTS)
        across, down = rows[None, :], rows[:, None]
        left = tl.load(
            shares + across * n_gaussians + gaussians, (across < end) & (gaussians < n_gaussians), 0
        )
        right = tl.load(terms + down * n_terms + columns, (down < end) & (columns < n_terms), 0)
        sums += tl.dot(left, right, input_precision="tf32x3")
        first += POINTS
    place = (run * n_gaussians + gaussians) * n_terms + columns
    tl.store(out + place, sums, (gaussians < n_gaussians) & (columns < n_terms))
