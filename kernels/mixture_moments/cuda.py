"""One kernel writes the posteriors of a tile of points. Another sums a run's moments, in order."""

import triton
import triton.language as tl
from torch import Tensor

from codebooklearn.kernels import mixture_moments as plain

POSTERIOR_TILING = {"LOGITS": 16384, "DEPTH": 32, "num_warps": 8, "num_stages": 2}
SUM_TILING = {"GAUSSIANS": 128, "DIMS": 64, "POINTS": 32, "num_warps": 8, "num_stages": 3}
_MOST_GAUSSIANS = 256  # whose coefficients fit in every card's shared memory
_CUTOFF = tl.constexpr(plain.CUTOFF)


def mixture_moments(points: Tensor, offsets: Tensor, coefficients: Tensor) -> Tensor:
    n_runs, (n_terms, n_gaussians) = len(offsets) - 1, coefficients.shape
    if not (n_runs and len(points)):
        return points.new_zeros(n_runs, n_gaussians, n_terms)
    points, n_dims = points.contiguous(), points.shape[1]
    out = points.new_empty(n_runs, n_gaussians, n_terms)
    tiles = triton.cdiv(n_gaussians, SUM_TILING["GAUSSIANS"]) * triton.cdiv(
        n_dims, SUM_TILING["DIMS"]
    )
    sum_moments[(n_runs * tiles,)](
        _posteriors(points, coefficients), points, offsets, out,
        N_GAUSSIANS=n_gaussians, N_DIMS=n_dims, **SUM_TILING,
    )  # fmt: skip
    return out


def _posteriors(points: Tensor, coefficients: Tensor) -> Tensor:
    n_gaussians = coefficients.shape[1]
    if n_gaussians > _MOST_GAUSSIANS:
        return plain.posteriors(plain.terms_of(points), coefficients)
    shares = points.new_empty(len(points), n_gaussians)
    tiling, padded = dict(POSTERIOR_TILING), max(triton.next_power_of_2(n_gaussians), 64)
    tiling["POINTS"] = min(tiling.pop("LOGITS") // padded, 128)
    # Tensor cores want both factors' summed axis to be the contiguous one.
    linear, quadratic = (part.T.contiguous() for part in coefficients[:-1].chunk(2))
    write_posteriors[(triton.cdiv(len(points), tiling["POINTS"]),)](
        points, linear, quadratic, coefficients[-1].clone(), shares, len(points),
        N_GAUSSIANS=n_gaussians, N_DIMS=points.shape[1], GAUSSIANS=padded, **tiling,
    )  # fmt: skip
    return shares


@triton.jit(do_not_specialize=["n_points"])
def write_posteriors(
    points, linear, quadratic, constants, shares, n_points,
    N_GAUSSIANS: tl.constexpr, N_DIMS: tl.constexpr,
    GAUSSIANS: tl.constexpr, POINTS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)[:, None]
    gaussians = tl.arange(0, GAUSSIANS)[None, :]
    logits = tl.zeros((POINTS, GAUSSIANS), tl.float32)
    n_steps: tl.constexpr = (N_DIMS + DEPTH - 1) // DEPTH
    for step in range(2 * n_steps):  # over x, and then over x²
        dimensions = step % n_steps * DEPTH + tl.arange(0, DEPTH)
        across, down = dimensions[None, :], dimensions[:, None]
        x = tl.load(points + rows * N_DIMS + across, (rows < n_points) & (across < N_DIMS), 0)
        coefficients = tl.where(step < n_steps, linear, quadratic) + gaussians * N_DIMS + down
        panel = tl.load(coefficients, (gaussians < N_GAUSSIANS) & (down < N_DIMS), 0)
        terms = tl.where(step < n_steps, x, x * x)
        logits = tl.dot(terms, panel, logits, input_precision="tf32x3")
    logits += tl.load(constants + gaussians, gaussians < N_GAUSSIANS, -float("inf"))
    likelihoods = tl.maximum(tl.exp(logits - tl.max(logits, 1)[:, None]) - _CUTOFF, 0.0)
    posteriors = likelihoods * (1 / tl.sum(likelihoods, 1))[:, None]
    inside = (rows < n_points) & (gaussians < N_GAUSSIANS)
    tl.store(shares + rows * N_GAUSSIANS + gaussians, posteriors, inside)


@triton.jit
def sum_moments(
    shares, points, offsets, out, N_GAUSSIANS: tl.constexpr, N_DIMS: tl.constexpr,
    GAUSSIANS: tl.constexpr, DIMS: tl.constexpr, POINTS: tl.constexpr,
):  # fmt: skip
    # The tiles of a run are neighbours in the grid, so they find its points in the cache.
    n_down: tl.constexpr = (N_GAUSSIANS + GAUSSIANS - 1) // GAUSSIANS
    n_across: tl.constexpr = (N_DIMS + DIMS - 1) // DIMS
    run, tile = tl.program_id(0) // (n_down * n_across), tl.program_id(0) % (n_down * n_across)
    gaussians = tile // n_across * GAUSSIANS + tl.arange(0, GAUSSIANS)[:, None]
    dimensions = tile % n_across * DIMS + tl.arange(0, DIMS)[None, :]
    start = tl.load(offsets + run)
    length = (tl.load(offsets + run + 1) - start).to(tl.int32)

    firsts, seconds = (
        tl.zeros((GAUSSIANS, DIMS), tl.float32),
        tl.zeros((GAUSSIANS, DIMS), tl.float32),
    )
    masses = tl.zeros((GAUSSIANS, POINTS), tl.float32)
    for first in range(0, length, POINTS):
        steps = first + tl.arange(0, POINTS)
        across, down = steps[None, :], steps[:, None]
        q = tl.load(
            shares + (start + across) * N_GAUSSIANS + gaussians,
            (across < length) & (gaussians < N_GAUSSIANS),
            0,
        )
        x = tl.load(
            points + (start + down) * N_DIMS + dimensions,
            (down < length) & (dimensions < N_DIMS),
            0,
        )
        firsts = tl.dot(q, x, firsts, input_precision="tf32x3")
        seconds = tl.dot(q, x * x, seconds, input_precision="tf32x3")
        masses += q

    rows = out + (run.to(tl.int64) * N_GAUSSIANS + gaussians) * (2 * N_DIMS + 1)
    inside = (gaussians < N_GAUSSIANS) & (dimensions < N_DIMS)
    tl.store(rows + dimensions, firsts, inside)
    tl.store(rows + N_DIMS + dimensions, seconds, inside)
    if tile % n_across == 0:
        tl.store(rows + 2 * N_DIMS, tl.sum(masses, 1)[:, None], gaussians < N_GAUSSIANS)
