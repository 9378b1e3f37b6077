import numpy as np

from codebooklearn.data.demo import compose_scenes

SCENES = compose_scenes(30)


def test_labels_take_turns_on_every_texture():
    assert [scene.label for scene in SCENES] == ["cat", "cup", "rocket"] * 10
    assert {tag for scene in SCENES for tag in scene.tags[1:]} == {"brick", "grass", "gravel"}
    assert {len(scene.tags) for scene in SCENES} == {2, 3}


def test_masks_share_out_the_pixels():
    for scene in SCENES:
        assert (scene.pixels.shape, scene.pixels.dtype) == ((192, 256, 3), np.uint8)
        assert list(scene.masks) == scene.tags and scene.tags[0] == scene.label
        assert (sum(scene.masks.values()) == 1).all()
        assert min(mask.mean() for mask in scene.masks.values()) > 0.05


def test_masks_lie_on_what_they_name():
    for scene in SCENES:
        for tag in {"cup", "brick", "grass", "rocket"} & set(scene.tags):
            strongest = "RGB"[scene.pixels[scene.masks[tag]].mean(axis=0).argmax()]
            assert strongest == {"grass": "G", "rocket": "B"}.get(tag, "R")


def test_the_seed_fixes_the_scenes():
    assert np.array_equal(compose_scenes(2)[1].pixels, SCENES[1].pixels)
    assert not np.array_equal(compose_scenes(2, random_state=1)[1].pixels, SCENES[1].pixels)
