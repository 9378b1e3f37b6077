import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import codebooklearn as cl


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
