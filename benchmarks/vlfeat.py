"""VLFeat, from the system's libvl. Its dense SIFT runs in the fast, flat-window mode."""

import ctypes
import ctypes.util
from functools import cache
from typing import Any

import numpy as np

from codebooklearn.kernels.sift.grid import patch_corners

# The values of VLFeat's enumerations and flags.
_FLOAT, _L2, _FROM_KMEANS, _IMPROVED, _SQUARE_ROOT = 1, 1, 0, 3, 2


class _Filter(ctypes.Structure):
    """The start of VlDsiftFilter, whose setters are inline and so not in the library."""

    _fields_ = (
        ("shape_and_steps", ctypes.c_int * 4),
        ("first", ctypes.c_int * 2),
        ("last_and_geometry", ctypes.c_int * 7),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("n_frames", ctypes.c_int),
        ("width", ctypes.c_int),
        ("frames", ctypes.c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


@cache
def library() -> Any:
    if not (name := ctypes.util.find_library("vl")):
        raise ImportError("libvl")
    vl = ctypes.CDLL(name)
    vl.vl_dsift_new_basic.restype = ctypes.POINTER(_Filter)
    return vl


def dense_root_sift(grey: Any, patch_size: int, step: int) -> tuple[Any, Any]:
    """Float descriptors of length 512 on our own grid, and their centres."""
    import cv2

    vl, (height, width), cell = library(), grey.shape, patch_size // 4
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), cell / 8)
    ys, xs = (np.array(patch_corners(side, patch_size, step)) for side in grey.shape)
    pointer = vl.vl_dsift_new_basic(width, height, step, cell)
    pointer[0].flat_window = 1
    pointer[0].first[:] = [xs[0] + cell // 2, ys[0] + cell // 2]
    pointer[0].last_and_geometry[:2] = [
        xs[-1] + cell // 2 + 3 * cell,
        ys[-1] + cell // 2 + 3 * cell,
    ]
    vl._vl_dsift_update_buffers(pointer)
    vl.vl_dsift_process(pointer, smooth.ctypes.data_as(ctypes.c_void_p))
    found = np.ctypeslib.as_array(pointer[0].descriptors, (pointer[0].n_frames, 128))
    roots = np.sqrt(found * (512**2 / np.maximum(found.sum(1, keepdims=True), 1e-12)))
    vl.vl_dsift_delete(pointer)
    return roots, np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2) + patch_size / 2


def fisher_vector(points: Any, means: Any, variances: Any, priors: Any) -> Any:
    """The improved Fisher vector, in our order of columns."""
    (n_words, n_dims), out = means.shape, np.empty((2, *means.shape), np.float32)
    _call(
        "vl_fisher_encode",
        out,
        _FLOAT,
        means,
        n_dims,
        n_words,
        variances,
        priors,
        points,
        len(points),
        _IMPROVED,
    )
    return out.transpose(0, 2, 1).ravel()


def vlad(points: Any, words: Any) -> Any:
    """VLAD with the signed square root, in our order of columns."""
    (n_words, n_dims), ids = words.shape, np.empty(len(points), np.uint32)
    kmeans = _call("vl_kmeans_new", _FLOAT, _L2)
    _call("vl_kmeans_set_centers", kmeans, words, n_dims, n_words)
    _call("vl_kmeans_quantize", kmeans, ids, 0, points, len(points))
    _call("vl_kmeans_delete", kmeans)
    assignments, out = np.zeros((len(points), n_words), np.float32), np.empty_like(words)
    assignments[np.arange(len(points)), ids] = 1
    _call(
        "vl_vlad_encode",
        out,
        _FLOAT,
        words,
        n_dims,
        n_words,
        points,
        len(points),
        assignments,
        _SQUARE_ROOT,
    )
    return out.T.ravel()


def gaussian_mixture(points: Any, n_words: int, n_iterations: int) -> tuple[Any, ...]:
    """The means, variances and priors after EM from VLFeat's own k-means."""
    n_dims = points.shape[1]
    mixture = _call("vl_gmm_new", _FLOAT, n_dims, n_words)
    _call("vl_gmm_set_max_num_iterations", mixture, n_iterations)
    _call("vl_gmm_set_initialization", mixture, _FROM_KMEANS)
    _call("vl_gmm_cluster", mixture, points, len(points))
    shapes = {"means": (n_words, n_dims), "covariances": (n_words, n_dims), "priors": (n_words,)}
    found = tuple(
        np.ctypeslib.as_array(
            ctypes.cast(_call(f"vl_gmm_get_{name}", mixture), ctypes.POINTER(ctypes.c_float)), shape
        ).copy()
        for name, shape in shapes.items()
    )
    _call("vl_gmm_delete", mixture)
    return found


def _call(name: str, *arguments: Any) -> Any:
    """Call a function whose arguments are all arrays, addresses or whole numbers."""
    function = getattr(library(), name)
    function.restype = ctypes.c_void_p
    values = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
    return function(*map(ctypes.c_void_p, values))
