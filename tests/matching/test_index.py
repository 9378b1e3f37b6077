from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import codebooklearn as cl


def brute_force(query, held, score):
    H, order = np.array(list(held.values()), float), 2 if score == "cosine" else 1
    weights = np.log((len(H) + 1) / np.maximum((H > 0).sum(0), 1)) ** order
    H = H / np.linalg.norm(H, order, axis=1, keepdims=True).clip(min=1e-9)
    q = query / np.linalg.norm(query, order)
    shared = H * q if score == "cosine" else np.minimum(H, q)
    return {
        name: min(value, 1)
        for name, value in zip(held, shared @ weights / (q**order @ weights), strict=True)
        if value > 0
    }


@pytest.mark.parametrize("score", ["intersection", "cosine"])
@pytest.mark.parametrize("seed", range(3))
def test_any_history_answers_as_a_fresh_index_and_as_brute_force(seed, score, tmp_path, device):
    rng, held = np.random.default_rng(seed), {}
    index = cl.InvertedIndex(score=score, device=device)
    names = [*range(30), *(f"é {n}" * n for n in range(1, 30))]
    for step in range(70):
        action = (
            rng.choice(["add", "remove", "reload", "compact"], p=[0.6, 0.25, 0.14, 0.01])
            if held
            else "add"
        )
        chosen = [names[place] for place in rng.choice(len(names), 3, replace=False)]
        if action == "add":
            new = {name: rng.poisson(0.2, 25) for name in chosen if name not in held}
            index.add(np.reshape(list(new.values()), (-1, 25)), list(new))
            held |= new
        elif action == "remove":
            index.remove([name for name in chosen if held.pop(name, None) is not None])
        elif action == "reload":
            cl.save(index, tmp_path)
            index = cl.load(tmp_path, device)
        else:
            index.compact()
        if held and step % 5 == 0:
            query, ids = rng.poisson(0.5, (1, 25)), list(held)[::-1]
            fresh = cl.InvertedIndex(score=score, device=device).add(
                [held[name] for name in ids], ids
            )
            assert index.search(query, 5) == fresh.search(query, 5)
            hits = index.search(query, 99)
            assert dict(zip(hits.ids[0], hits.scores[0], strict=True)) == pytest.approx(
                brute_force(query[0], held, score), abs=1e-5
            )
    assert index.ids == list(held)
    assert len(index.segment_list_.segments) < 16


def test_an_index_of_one_photo_finds_it_and_a_blank_query_nothing():
    hits = cl.InvertedIndex().add([[1, 2, 0]], ["only"]).search([[1, 2, 0], [0, 0, 0], [0, 0, 1]])
    assert hits.ids == [["only"], [], []]
    assert hits.scores[0] == [pytest.approx(1)]
    assert cl.InvertedIndex().search([[1]]).ids == [[]]


def test_weights_and_exclusions_apply_at_query_time():
    index = cl.InvertedIndex().add([[1, 0], [0, 1], [1, 0]], ["c", "b", "a"])
    assert index.search([[1, 1]], weights="equal").ids == [["a", "b", "c"]]
    assert index.search([[1, 1]]).ids == [["b", "a", "c"]]
    assert index.search([[1, 1]], weights=[1, 0], exclude=["a"]).ids == [["c"]]
    assert index.search([[1, 1]] * 2, 1, exclude=[["b"], []]).ids == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.add([[1, 1], [1, 1]], ["new", "a"]), "'a' is already"),
        (lambda index: index.add([[1, 1], [1, 1]], ["new", "new"]), "repeated"),
        (lambda index: index.add([[1, 1, 1]], ["new"]), "own vocabulary"),
        (lambda index: index.add([[1, 1]], [1.5]), "text or a whole number"),
        (lambda index: index.remove(["a", "ab"]), "'ab' is not in"),
    ],
)
def test_a_bad_change_changes_nothing(change, message):
    index = cl.InvertedIndex().add([[1, 0], [1, 1]], ["a", "b"])
    before = index.search([[2, 1]])
    with pytest.raises(cl.InputError, match=message):
        change(index)
    assert index.search([[2, 1]]) == before


def test_hamming_codes_tell_apart_what_one_word_cannot(rng, device):
    arrays = rng.normal(size=(20, 30, 48))
    book = cl.KMeansCodebook(1, device=device).fit(arrays[0])
    index = cl.InvertedIndex(book, score="cosine", device=device).add(cl.Bags.from_arrays(arrays))
    noisy = cl.Bags.from_arrays(arrays + rng.normal(0, 0.3, arrays.shape))
    assert index.search(noisy, 1).ids == [[photo] for photo in range(20)]
    index.set_params(codebook=book.fit(arrays[1]))
    with pytest.raises(cl.InputError, match="codebook has changed"):
        index.search(noisy)


def test_an_add_rewrites_no_segment(rng, tmp_path):
    cl.save(cl.InvertedIndex().add(rng.poisson(1, (3000, 50))), tmp_path)
    old_files = {*tmp_path.glob("*.safetensors")}
    largest = max(old_files, key=lambda file: file.stat().st_size)
    before = largest.stat()
    with cl.editing(tmp_path) as index:
        index.add(np.ones((1, 50)))
    assert (largest.stat().st_ino, largest.stat().st_mtime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
    )
    assert (
        sum(file.stat().st_size for file in tmp_path.iterdir() if file not in old_files)
        < before.st_size / 50
    )


def test_threads_get_the_same_answers(rng):
    H = rng.poisson(0.3, (2000, 300))
    index = cl.InvertedIndex().add(H)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(index.search, [H[:30]] * 8)) == [index.search(H[:30])] * 8
