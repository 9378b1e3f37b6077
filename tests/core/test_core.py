from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch

import codebooklearn as cl
from codebooklearn.core.devices import CPU, resolve_device
from codebooklearn.core.memory import in_chunks
from codebooklearn.core.ranking import largest, smallest
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.threads import cores_for_kernels, map_cores


def test_a_missing_gpu_is_an_error():
    with pytest.raises(cl.InputError, match="needs a GPU"):
        resolve_device("cuda:99")
    with pytest.raises(cl.InputError, match="choose auto, cpu"):
        resolve_device("gpu")


def test_running_out_of_gpu_memory_shrinks_the_chunk():
    def work(rows):
        if rows.stop - rows.start > 7:
            raise torch.OutOfMemoryError
        return torch.arange(100)[rows]

    assert in_chunks(work, 100, 1, CPU).tolist() == list(range(100))


def test_ties_go_to_the_lowest_id(device):
    values = torch.tensor([[1, -0.0, -2, 0, 1, -2]], device=device)
    assert smallest(values, 5)[1].tolist() == [[2, 5, 1, 3, 0]]
    assert largest(values, 3)[1].tolist() == [[0, 4, 1]]


def test_sparse_rows_behave_as_their_matrix(rng, device):
    dense = torch.tensor(rng.poisson(0.5, (9, 13)), dtype=torch.float32, device=device)
    rows = SparseRows.from_dense(dense)
    chosen = torch.tensor([8, 0, 0, 3], device=device)
    keep = dense[0] == 0
    assert rows[chosen].dense().equal(dense[chosen])
    assert SparseRows.stack([rows[:4], rows[4:]]).dense().equal(dense)
    assert rows.transposed.dense().equal(dense.T)
    assert rows.keep_columns(keep).dense().equal(dense[:, keep])
    assert rows.where(rows.values > 1).row_sums().equal((dense * (dense > 1)).sum(1))


def read_only(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


FORMS = {
    "float64": lambda array, _: array.astype(float),
    "float16": lambda array, _: array.astype(np.float16),
    "big-endian": lambda array, _: array.astype(">i4"),
    "strided": lambda array, _: np.asfortranarray(array[::-1])[::-1],
    "memory-mapped": read_only,
    "list": lambda array, _: array.tolist(),
    "tensor": lambda array, _: torch.tensor(array, dtype=torch.float32, requires_grad=True),
    "sparse tensor": lambda array, _: torch.tensor(array).to_sparse(),
    "scipy": lambda array, _: scipy.sparse.coo_array(array),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_answers(bags, form, tmp_path):
    array = bags.descriptors[::200]
    given = FORMS[form](array.copy(), tmp_path / "array.npy")
    words, matrix = cl.KMeansCodebook(9).fit(given).predict(given), cl.intersection_kernel(given)
    assert isinstance(words, torch.Tensor) == isinstance(matrix, torch.Tensor) == ("tensor" in form)
    assert np.array_equal(words, cl.KMeansCodebook(9).fit(array).predict(array))
    assert np.array_equal(matrix, cl.intersection_kernel(array))


def test_input_is_not_modified():
    repeated = scipy.sparse.csr_matrix(([1.0, 2.0, 0.0], [1, 1, 0], [0, 3]), shape=(1, 2))
    assert cl.intersection_kernel(repeated, weights=[5, 2]) == 6
    assert repeated.data.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("histograms", "message"),
    [
        ([[np.nan]], "NaN"),
        ([[-1]], "Negative"),
        ([1, 2], "matrix"),
        ([[1], [1, 2]], "one length"),
        ([["a"]], "numbers"),
        ([[1e300]], "rescale"),
    ],
)
def test_bad_histograms_get_one_line(histograms, message):
    with pytest.raises(cl.InputError, match=message) as error:
        cl.intersection_kernel(histograms)
    assert "\n" not in str(error.value)


def test_torch_is_kept_to_one_thread_only_within_a_worker():
    before = torch.get_num_threads()
    with cores_for_kernels():
        assert torch.get_num_threads() == 1
        with ThreadPoolExecutor() as pool:
            assert pool.submit(torch.get_num_threads).result() == before
    assert list(map_cores(lambda n: n * torch.get_num_threads(), range(9))) == list(range(9))
    assert torch.get_num_threads() == before
