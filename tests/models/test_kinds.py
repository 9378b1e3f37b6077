from pathlib import Path

import numpy as np
import pytest

import codebooklearn as cl


@pytest.fixture(scope="module")
def things():
    """Photos of three kinds, whose setting changes their descriptors more than their kind does."""
    rng = np.random.default_rng(0)
    kinds, settings = np.arange(90) % 3, rng.integers(5, size=90)
    centres = np.hstack([0.8 * np.eye(3)[kinds], 1.5 * np.eye(5)[settings]])
    return cl.Bags.from_arrays(centres[:, None] + rng.normal(size=(90, 30, 8))), kinds


def new_search(**settings):
    return cl.ImageSearch(codebook=cl.KMeansCodebook(8), **settings)


def precision(search, things):
    bags, kinds = things
    return np.mean(kinds[search.search(bags[60:], 5, mode="kind").ids] == kinds[60:, None])


def test_tags_improve_it_even_for_photos_without_any(things, device):
    bags, kinds = things
    plain, partly, fully = (
        precision(new_search(device=device).fit(bags[:60], tags), things)
        for tags in (None, [*kinds[:20], *[None] * 40], kinds[:60])
    )
    assert 0.4 < plain < partly - 0.05 < fully
    assert fully > 0.85


def test_adding_removing_and_saving(things, tmp_path):
    bags, kinds = things
    search = new_search().fit(bags[:30])
    for first in range(30, 60, 3):
        search.add(
            bags[first : first + 3], tags=[[f"Kind {kind}"] for kind in kinds[first : first + 3]]
        )
    assert precision(search, things) > 0.7
    search.add(bags[:1], ["secret"], [["kind 0", "private"]]).remove(["secret", 4])
    cl.save(search, tmp_path)
    assert not any(
        word in path.read_bytes() for path in tmp_path.iterdir() for word in (b"secret", b"private")
    )
    hits = cl.load(tmp_path).search(bags[:2], 99, mode="kind", exclude=[1])
    assert hits.ids == search.search(bags[:2], 99, mode="kind", exclude=[1]).ids
    assert sorted(hits.ids[0]) == sorted(set(range(60)) - {1, 4})
    assert len(search.kind_index_.store_.parts) < 5
    assert search.remove(search.index_.ids).search(bags[:1], mode="kind").ids == [[]]


def test_photos_are_described_densely_beside_their_keypoints(scenes, photos):
    search = new_search(features=cl.KeypointSIFT(50), skip_unreadable=True)
    search.fit([__file__, *photos[:15]], [["rocket"], *([scene.label] for scene in scenes[:15])])
    hits = search.search([__file__, *photos[15:]], 3, mode="kind")
    assert (hits.ids[0], list(hits.problems)) == ([], [0])
    assert (
        np.mean(
            [
                Path(name).parent == photo.parent
                for photo, ids in zip(photos[15:], hits.ids[1:], strict=True)
                for name in ids
            ]
        )
        > 0.7
    )
    assert not any(hits.is_match[1])

    keypoints = search.features_.transform(photos[20:21])
    with pytest.raises(cl.InputError, match="the photos themselves"):
        search.search(keypoints, mode="kind")
    with pytest.warns(UserWarning, match="kind is unknown"):
        search.add(keypoints).search(photos[:1], mode="kind")


def test_an_index_without_kinds_says_to_train_again(things, photos):
    old = cl.load(Path(__file__).parents[1] / "fixtures/format_1/search")
    for search, queries in ((new_search(kinds=False).fit(things[0][:5]), things[0]), (old, photos)):
        with pytest.raises(cl.InputError, match="train it again"):
            search.search(queries[:1], mode="kind")
