from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import codebooklearn as cl
from codebooklearn.localization.edges import follow_edges
from codebooklearn.localization.overlap import Overlaps


@pytest.fixture(scope="module")
def localizer(scenes):
    tags = [[], *(scene.tags for scene in scenes[1:36])]
    return cl.TagLocalizer(codebook=cl.WeaklySupervisedCodebook(200)).fit(
        [scene.pixels for scene in scenes[:36]], tags
    )


def test_heat_is_where_the_tag_is_in_new_photos(localizer, scenes):
    areas = []
    for scene in scenes[36:]:
        located = localizer.locate(scene.pixels, scene.tags)
        areas += [
            roc_auc_score(mask[::8, ::8].ravel(), located.heatmap(tag)[::8, ::8].ravel())
            for tag, mask in scene.masks.items()
        ]
    assert np.mean(areas) > 0.95


def test_masks_and_boxes_cover_the_object(localizer, scenes):
    scene = scenes[36]
    heat = localizer.heatmap(scene.pixels, "cat")
    mask = localizer.mask(scene.pixels, "cat", scene.tags) > 0.5
    truth = scene.masks["cat"]
    assert heat.shape == (192, 256)
    assert 0 <= heat.min() < heat.max() <= 1
    assert (mask & truth).sum() / (mask | truth).sum() > 0.5
    ys, xs = truth.nonzero()
    left, top, right, bottom = localizer.boxes(scene.pixels, "cat", scene.tags)[0]
    boxes = np.zeros((2, 192, 256), bool)
    boxes[0, top:bottom, left:right] = boxes[1, ys.min() : ys.max(), xs.min() : xs.max()] = True
    assert boxes.all(0).sum() / boxes.any(0).sum() > 0.5


def test_suggested_tags_are_the_photos_own(localizer, scenes):
    shares = [
        np.isin(localizer.suggest_tags(scene.pixels, len(scene.tags)), scene.tags).mean()
        for scene in scenes[36:]
    ]
    assert np.mean(shares) > 0.8


def test_odd_requests(localizer, scenes):
    assert localizer.heatmap(np.zeros((2, 3)), "cat").tolist() == [[0] * 3] * 2
    assert (
        localizer.suggest_tags(np.zeros((2, 3))) == localizer.boxes(np.zeros((2, 3)), "cat") == []
    )
    with pytest.raises(cl.InputError, match="did you mean 'cat'"):
        localizer.heatmap(scenes[0].pixels, "cats")
    with pytest.raises(cl.InputError, match="no photo has a tag"):
        cl.TagLocalizer().fit([scenes[0].pixels], [[]])


def mean_iou(model, photos, masks):
    overlaps = Overlaps()
    for photo, own in zip(photos, masks, strict=True):
        overlaps.add(model.segment(photo), model.tags_, own)
    return overlaps.mean_iou(model.tags_)


def test_new_photos_get_their_tags_and_their_masks(localizer, scenes):
    pixels, tags = [scene.pixels for scene in scenes[36:]], [scene.tags for scene in scenes[36:]]
    truth = np.array([np.isin(localizer.tags_, own) for own in tags])
    chances = localizer.predict_proba(pixels)
    assert np.abs(chances - truth).mean() < 0.15
    assert localizer.predict(pixels) == [
        np.array(localizer.tags_)[row >= 0.3].tolist() for row in chances
    ]
    assert mean_iou(localizer, pixels, [scene.masks for scene in scenes[36:]]) > 0.7
    assert localizer.predict([np.zeros((99, 99))]) == [[]]
    assert (localizer.segment(np.zeros((9, 7))) == np.full((9, 7), -1)).all()


def test_a_lone_tag_neither_fills_the_frame_nor_appears_where_it_is_not(localizer, scenes):
    for scene in scenes[36:39]:
        bag = localizer.bag_of(scene.pixels)
        assert 0.05 < (localizer.mask(bag, scene.label, [scene.label]) > 0.5).mean() < 0.4
        assert set(np.unique(localizer.segment(bag, [scene.label]))) == {
            -1,
            localizer.tags_.index(scene.label),
        }
    cat = localizer.bag_of(scenes[36].pixels)
    assert not localizer.mask(cat, "rocket", ["rocket"]).any()
    assert "rocket" in localizer.locate(cat, ["rocket"], are_present=True).competing


def test_the_background_wins_where_no_tag_is(bags, scenes):
    model = cl.TagLocalizer(codebook=cl.KMeansCodebook(100), encoder="bag_of_words")
    model.fit(bags[:36], [scene.label for scene in scenes[:36]])
    assert (
        mean_iou(model, bags[36:], [{each.label: each.masks[each.label]} for each in scenes[36:]])
        > 0.6  # masks that filled the frame would score under 0.2
    )


@pytest.fixture(scope="module")
def tokens():
    """12 x 12 tokens, which all hint at their photo's tag. A square shows the tag itself."""
    rng = np.random.default_rng(0)
    positions, looks = (
        np.indices((12, 12))[::-1].reshape(2, -1).T * 8 + 4,
        rng.normal(size=(5, 256)),
    )
    arrays, masks = [], []
    for photo in range(48):
        (left, top), tag = 8 * rng.integers(8, size=2), photo % 3
        (mask := np.zeros((96, 96), bool))[top : top + 32, left : left + 32] = True
        shown = np.where(mask[4::8, 4::8].ravel(), tag, 3 + photo % 2)
        arrays.append(looks[shown] + 0.2 * looks[tag] + 0.5 * rng.normal(size=(144, 256)))
        masks.append({["cow", "car", "boat"][tag]: mask})
    return cl.Bags.from_arrays(arrays, [positions] * 48, [(96, 96)] * 48, np.mean(arrays, 1)), masks


def test_tokens_that_know_their_photo_still_give_tight_masks(tokens, device, tmp_path):
    bags, masks = tokens
    cl.save(cl.TagLocalizer(device=device).fit(bags[:36], [*map(list, masks[:36])]), tmp_path)
    assert mean_iou(cl.load(tmp_path, device), bags[36:], masks[36:]) > 0.75


def test_synonyms_share_their_masks(tokens):
    bags, masks = tokens
    tags = [[tag + "s" * (photo % 2) for tag in own] for photo, own in enumerate(masks[:36])]
    model = cl.TagLocalizer().fit(bags[:36], tags)
    located = model.locate(bags[36], ["cow", "cows"])
    assert np.array_equal(located.mask("cow"), located.mask("cows"))
    assert ((located.mask("cow") > 0.5) == masks[36]["cow"]).mean() > 0.95


@pytest.mark.parametrize("region", ["masks", "boxes"])
@pytest.mark.parametrize("features", ["descriptors", "tokens"])
def test_a_few_regions_part_two_tags_that_always_come_together(tokens, region, features):
    bags = (
        cl.Bags(
            [
                replace(bag, descriptors=bag.descriptors[:, :16], global_descriptor=None)
                for bag in tokens[0]
            ]
        )
        if features == "descriptors"
        else tokens[0]
    )
    masks = [
        {"cow": own["cow"], "field": ~own["cow"]} if "cow" in own else own for own in tokens[1]
    ]
    tags = [dict.fromkeys(own) for own in masks[:36]]
    for photo in range(0, 18, 3):
        ys, xs = masks[photo]["cow"].nonzero()
        box = [(xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)]
        tags[photo] = masks[photo] if region == "masks" else {"cow": box, "field": None}
    model = cl.TagLocalizer(codebook=cl.KMeansCodebook(10), layout=0).fit(bags[:36], tags)
    for photo in (36, 39):
        found, truth = model.mask(bags[photo], "cow") > 0.5, masks[photo]["cow"]
        assert (found & truth).sum() / (found | truth).sum() > 0.5


def test_masks_snap_to_an_edge(device):
    pixels = torch.zeros(60, 80, 3, dtype=torch.uint8)
    pixels[:, :37, 0] = 200
    ramp = torch.linspace(0.9, 0.1, 24).expand(24, 24)  # it crosses a half at 40
    found = follow_edges(torch.stack([ramp, 1 - ramp]).to(device), pixels.to(device), 0.09)
    assert (found[0] > 0.5).cpu().equal(pixels[..., 0] > 0)


def test_an_old_model_segments_but_cannot_tag(scenes):
    old = cl.load(Path(__file__).parents[1] / "fixtures/format_1/localizer")
    labels = old.segment(scenes[0].pixels, ["cat", "grass"])
    assert (
        (labels == old.tags_.index("cat")) == (old.mask(scenes[0].pixels, "cat", ["grass"]) > 0.5)
    ).mean() > 0.98
    with pytest.raises(cl.InputError, match="train the model again"):
        old.predict([scenes[0].pixels])


def test_overlaps_leave_void_out_or_count_it_as_background():
    (overlaps := Overlaps()).add(np.array([[0, 0, 0, -1]]), ["a"], {"a": [[0, 1, 1, 1]]})
    assert (overlaps.iou("a"), overlaps.iou("a", ignore_void=True)) == (2 / 4, 2 / 3)


def test_dinov2_by_name_keeps_float32_for_masks():
    assert cl.TagLocalizer(features="dinov2")._new_extractor().precision == "float32"
    assert cl.ImageClassifier(features="dinov2")._new_extractor().precision == "int16"
