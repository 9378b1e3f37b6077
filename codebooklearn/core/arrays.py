"""The one place where the caller's arrays come in and go out. Input is never modified."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.errors import InputError
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import numbers_of, to_device

type Array = Any
"""A numpy array, a tensor, a scipy sparse matrix or nested lists, of any real dtype."""

type Integers = NDArray[np.int64]
type Seed = int | np.random.Generator | np.random.RandomState | None


def as_generator(random_state: Seed) -> np.random.Generator:
    """Draws are made by numpy, so one seed draws the same on every device."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be a whole number of at least 0, not {random_state!r}"
        ) from None


def as_numpy(array: Array) -> NDArray[Any]:
    return np.asarray(array.detach().cpu() if isinstance(array, Tensor) else array)


def as_tensor(array: Array, name: str, device: torch.device | None = None) -> Tensor:
    """A finite, contiguous tensor of uint8, float32 or float64, whichever loses nothing."""
    tensor = _real_tensor(array, name)
    if device is not None:
        tensor = to_device(tensor, device)
    if tensor.is_floating_point():
        _finite_range(tensor, name)
    return tensor


def as_points(
    array: Array,
    name: str,
    device: torch.device | None = None,
    min_rows: int = 0,
    check_values: bool = True,
) -> Tensor:
    """A matrix with a row for each point."""
    points = as_tensor(array, name, device) if check_values else _real_tensor(array, name)
    _check_matrix(tuple(points.shape), name, min_rows)
    return points


def as_histograms(
    array: Array, dtype: torch.dtype = torch.float32, min_rows: int = 0, signed: bool = False
) -> SparseRows:
    """Sparse rows of values that are positive or, if `signed`, not zero.

    They stay where they are, since they may not fit a GPU.
    """
    name = "histograms"
    if isinstance(array, SparseRows):
        return array if array.values.dtype == dtype else array.with_values(array.values.to(dtype))
    if isinstance(array, Tensor) and array.layout != torch.strided:
        _check_matrix(tuple(array.shape), name, min_rows)
        entries = array.detach().to_sparse_coo().coalesce()
        values = _real_tensor(entries.values(), name).double()
        rows, columns = entries.indices()
        histograms = SparseRows.from_entries(rows, columns, (len(array), array.shape[1]), values)
    elif scipy.sparse.issparse(array):
        _check_matrix(array.shape, name, min_rows)
        matrix = array.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.astype(np.float64)  # a copy, in which small integers cannot overflow
            matrix.sum_duplicates()
        histograms = SparseRows(
            torch.from_numpy(matrix.indptr.astype(np.int64)),
            torch.from_numpy(matrix.indices.astype(np.int32)),
            _real_tensor(matrix.data, name),
            int(matrix.shape[1]),
        )
    else:
        dense = _real_tensor(array, name)
        _check_matrix(tuple(dense.shape), name, min_rows)
        histograms = SparseRows.from_dense(dense)

    least, most = _finite_range(histograms.values, name)
    if least < 0 and not signed:
        raise InputError("Negative values in data: histograms must be counts or frequencies")
    if (peak := max(most, -least)) and not 1e-30 < peak < 1e30:
        raise InputError(f"histograms peak at {peak:g}, outside 1e-30 to 1e30: rescale them")
    if least <= 0:
        histograms = histograms.where(histograms.values != 0)
    return histograms.with_values(histograms.values.to(dtype))


def as_vectors(array: Array, similarity: str, min_rows: int = 0) -> Rows:
    """Encoded photos. For the dot product they may have any sign, and dense ones stay dense."""
    if isinstance(array, DenseRows):
        return array if similarity == "dot" else as_histograms(array.dense())
    is_sparse = isinstance(array, SparseRows) or scipy.sparse.issparse(array)
    if similarity != "dot" or is_sparse or getattr(array, "layout", torch.strided) != torch.strided:
        return as_histograms(array, min_rows=min_rows, signed=similarity == "dot")
    return DenseRows.of(as_points(array, "vectors", min_rows=min_rows).float())


def as_classes(
    labels: Array, n_rows: int, fewest: int = 2
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The sorted distinct labels, at least `fewest`, and each row's number among them."""
    from sklearn.utils.validation import column_or_1d

    if labels is None:
        raise InputError("fitting requires y to be passed, but the target y is None: give labels")
    values = as_numpy(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = column_or_1d(values, warn=True)
    if values.shape != (n_rows,):
        raise InputError(f"got labels of shape {values.shape} for {n_rows} rows: give one for each")
    as_given = labels if isinstance(labels, list | tuple) else values  # numpy makes NaN "nan"
    if any(label is None or label != label for label in as_given):
        raise InputError("some labels are None or NaN: label those rows or leave them out")
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise InputError("Unknown label type: continuous; labels must be names or whole numbers")
    if values.dtype == object:
        values = np.array(values.tolist())
    classes, numbers = np.unique(values, return_inverse=True)
    if not len(classes):
        raise InputError("there are no images to learn from: give at least one")
    if len(classes) < fewest:
        raise InputError("the labels name only one class: give examples of at least two")
    return classes, numbers.astype(np.int64)


def match_input_type(result: Tensor | Rows, given: Array) -> Array:
    """`result` in the kind that the caller gave: a tensor on its device, or numpy and scipy."""
    if isinstance(given, SparseRows | DenseRows):
        return result
    if isinstance(result, DenseRows):
        result = result.dense()
    if isinstance(result, Tensor):
        return result.to(given.device) if isinstance(given, Tensor) else as_numpy(result)
    if not isinstance(given, Tensor):
        return result.as_scipy()
    if given.layout == torch.strided:
        return result.to(given.device).dense()
    shape = (len(result), result.n_columns)
    indices = torch.stack([result.rows, result.columns.long()])
    sparse = torch.sparse_coo_tensor(
        indices.to(given.device),
        result.values.to(given.device),
        shape,
        device=given.device,
        is_coalesced=True,
        check_invariants=False,
    )
    return sparse.to_sparse(layout=given.layout)


def _real_tensor(array: Array, name: str) -> Tensor:
    tensor = array.detach().to_dense() if isinstance(array, Tensor) else _from_numpy(array, name)
    if tensor.is_complex():
        raise InputError(f"Complex data not supported: give {name} as real numbers")
    if tensor.dtype not in (torch.uint8, torch.float32, torch.float64):
        tensor = tensor.float() if tensor.element_size() <= 2 else tensor.double()
    return tensor.contiguous()


def _finite_range(tensor: Tensor, name: str) -> tuple[float, float]:
    least, most = numbers_of(*torch.aminmax(tensor)) if tensor.numel() else (0, 0)
    if not (math.isfinite(least) and math.isfinite(most)):
        raise InputError(f"found NaN or infinity in {name}: remove or replace those values")
    return least, most


def _from_numpy(values: Array, name: str) -> Tensor:
    try:
        array = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values)
        if array.dtype.kind not in "biufc" or array.dtype == np.longdouble:
            array = array.astype(np.float64)
    except ValueError:
        raise InputError(f"{name} must be numbers, in rows of one length") from None
    # torch refuses foreign byte orders and negative strides, and warns of read-only memory.
    if not (array.flags.carray and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def _check_matrix(shape: tuple[int, ...], name: str, min_rows: int) -> None:
    if len(shape) != 2:
        raise InputError(f"{name} must be a matrix, not of shape {shape}. Reshape your data to 2-D")
    if shape[1] == 0:
        raise InputError(
            f"{name} have 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    if shape[0] < min_rows:
        raise InputError(f"got {shape[0]} {name}: give at least {min_rows}")
