"""What counts as a match: marks, boxes, mirror images, small vocabularies and users' keypoints."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch.utils.data import DataLoader

import codebooklearn as cl

SIZE = (400, 300)


def texture(seed):
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(256, size=(n, n), dtype=np.uint8)).resize(
            SIZE, Image.Resampling.BICUBIC
        )
        for n in (10, 30)
    ]
    return Image.blend(*layers, 0.5)


def view_of(photo):
    return photo.rotate(20, Image.Resampling.BICUBIC).resize((480, 360), Image.Resampling.BICUBIC)


def marked(photo, kind):
    photo, (width, height) = photo.copy(), photo.size
    places = {
        "credit": [(width - 290, height - 28)],
        "two stamps": [(4, 4), (width - 290, height - 28)],
        "tiled": [(10 + y // 3, y) for y in range(10, height, 90)],
    }
    for place in places[kind]:
        style = {"font": ImageFont.load_default(18), "stroke_width": 1, "stroke_fill": 0}
        ImageDraw.Draw(photo).text(place, "(c) Jane Doe Photography 2026", 255, **style)
    return photo


def matched(hits):
    return [
        [name for name, is_match in zip(*own, strict=True) if is_match]
        for own in zip(hits.ids, hits.is_match, strict=True)
    ]


@pytest.fixture(scope="module")
def textures():
    return [texture(seed) for seed in range(9)]


@pytest.fixture(scope="module")
def collection(textures):
    return cl.ImageSearch(kinds=False).fit(textures[:6])


@pytest.mark.parametrize("kind", ["credit", "two stamps", "tiled"])
def test_a_shared_mark_is_no_match_and_hides_none(textures, kind, device):
    model = cl.ImageSearch(kinds=False, device=device).fit(
        [marked(photo, kind) for photo in textures[:6]]
    )
    queries = [*textures[6:8], view_of(textures[1]), textures[2].crop((30, 20, 380, 290))]
    hits = model.search([marked(photo, kind) for photo in queries])
    assert matched(hits) == [[], [], [1], [2]]


def test_a_logo_matches_only_if_a_box_asks_for_it(textures):
    ours, theirs = textures[5].copy(), textures[0].copy()
    for photo in (ours, theirs):
        photo.paste(textures[8].resize((120, 90)), (10, 10))
    model = cl.ImageSearch(kinds=False).fit([theirs, *textures[1:4]])
    assert matched(model.search([ours] * 2, boxes=[None, (10, 10, 130, 100)])) == [[], [0]]


def test_a_photo_that_is_half_changed_still_matches(collection, textures):
    changed = textures[7].copy()
    changed.paste(textures[3].crop((100, 50, 320, 250)), (100, 50))
    assert matched(collection.search([changed])) == [[3]]


def test_a_view_like_the_query_outranks_one_with_more_inliers(textures):
    query = textures[0]
    veiled = query.copy()
    veiled.paste(textures[8].crop((0, 0, 120, 300)))
    photos = {"turned": query.rotate(90, expand=True), "veiled": veiled, "other": textures[1]}
    model = cl.ImageSearch(kinds=False, expand=False).fit(photos.values(), ids=photos)
    assert matched(model.search([query])) == [["veiled", "turned"]]
    model.set_params(prefer_like_views=False)
    assert matched(model.search([query])) == [["turned", "veiled"]]


def test_a_box_is_described_by_itself(collection, textures, rng, tmp_path):
    page = Image.fromarray(rng.integers(2, size=(135, 240), dtype=np.uint8) * 255).resize(
        (1920, 1080)
    )
    page.paste(textures[4], (900, 500))
    page.save(tmp_path / "page.png", compress_level=1)
    cropped = collection.search([textures[4]], 1)
    for queries in ([tmp_path / "page.png"], DataLoader([np.array(page)])):
        hits = collection.search(queries, 1, [(900, 500, 1300, 800)])
        assert (hits.ids, hits.inliers) == ([[4]], cropped.inliers)
        assert np.allclose(hits.matches[0][0], cropped.matches[0][0] + [900, 500, 0, 0], atol=1e-3)
    with pytest.raises(cl.InputError, match="outside its photo"):
        collection.search([page], boxes=[(2000, 0, 2100, 50)])


def test_a_mirrored_copy_matches_at_the_mirrored_places(collection, textures, device):
    queries = [
        ImageOps.mirror(textures[1]),
        ImageOps.flip(textures[2]),
        ImageOps.mirror(textures[8]),
    ]
    hits = (
        cl.ImageSearch(codebook=collection.codebook_, kinds=False, device=device)
        .fit(textures[:6])
        .search(queries)
    )
    assert matched(hits) == [[1], [2], []]
    x, y, their_x, their_y = hits.matches[0][0].T
    assert np.median(np.hypot(SIZE[0] - x - their_x, y - their_y)) < 0.5


def test_kornias_descriptors_are_mirrored_too(textures):
    extractor, photo = cl.KorniaSIFT(30), textures[0].resize((128, 96))
    bag, in_mirror = extractor.transform([photo, ImageOps.mirror(photo)])
    differences = extractor._mirrored(bag).descriptors.float()[:, None] - in_mirror.descriptors
    assert differences.norm(dim=2).amin(1).median() < 10


def test_a_small_vocabulary_gives_no_chance_matches_among_repeated_patterns():
    def tiled(seed):
        return np.tile(np.asarray(texture(seed).resize((60, 45))), (7, 7))

    photos = [np.hstack([tiled(seed % 2)[:300, :120], texture(seed)]) for seed in range(6)]
    model = cl.ImageSearch(codebook=cl.KMeansCodebook(20)).fit(photos[:1]).add(photos[1:])
    hits = model.search([*map(tiled, range(10, 14)), view_of(texture(3))])
    assert matched(hits) == [[], [], [], [], [3]]


@pytest.mark.parametrize(
    "change",
    [
        lambda frames: frames[:, :2],
        lambda frames: frames[:, :2] / 500,
        lambda frames: frames * [1, 1, 1, 180 / np.pi],
        lambda frames: frames * [1, 1, 1, -1],
        lambda frames: frames * [1, 1, 0, 0],
    ],
    ids=["positions", "unit square", "degrees", "anticlockwise", "placeholders"],
)
def test_users_keypoints_are_verified_in_any_convention(textures, change, device):
    turned = view_of(textures[1]).transpose(Image.Transpose.ROTATE_90)
    found = list(cl.KeypointSIFT(300).transform([*textures[:4], turned, textures[8]]))

    def search(change):
        bags = cl.Bags.from_arrays(
            [bag.descriptors.numpy() for bag in found],
            [change(bag.frames.numpy()) for bag in found],
        )
        return cl.ImageSearch(kinds=False, device=device).fit(bags[:4]).search(bags[4:])

    hits = search(change)
    assert matched(hits) == [[1], []]
    assert hits.inliers[0][0] > 0.9 * search(lambda frames: frames).inliers[0][0]


def test_query_settings_take_effect_on_a_fitted_model(textures):
    fitted_so = cl.ImageSearch(n_assignments=1, verify=0, kinds=False).fit(textures[:3])
    changed = cl.ImageSearch(verify=0, kinds=False).fit(textures[:3])
    query = [view_of(textures[0])]
    assert changed.search(query).scores != fitted_so.search(query).scores
    assert (
        changed.set_params(n_assignments=1).search(query).scores == fitted_so.search(query).scores
    )
