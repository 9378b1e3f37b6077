"""Photos that are composed from MSRC's masks, to stand for two kinds that MSRC lacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Masks = dict[str, NDArray[np.bool_]]

_THINGS = ("aeroplane", "car", "cow", "face", "flower", "sheep", "sign")
_GROUNDS = ("building", "grass", "road", "tree", "water")
_HEIGHT, _WIDTH = 240, 320
_THING_SIDE, _TILE_SIDE = 88, 64


class Masked(NamedTuple):
    """A photo, and the mask of each of its tags."""

    pixels: NDArray[np.uint8]
    masks: Masks


def small_objects(sources: Sequence[Masked], n_photos: int, seed: int) -> list[Masked]:
    """Paste up to two things, each on about 4% of the area, onto photos that show none of them."""
    rng = np.random.default_rng(seed)
    backdrops = [each.pixels for each in sources if set(each.masks) <= {*_GROUNDS, "sky"}]
    cutouts = {tag: _cutouts(sources, tag) for tag in _THINGS}
    tags = [tag for tag in _THINGS if cutouts[tag]]
    photos = []
    for _ in range(n_photos):
        canvas = Image.fromarray(_any_of(backdrops, rng)).resize((_WIDTH, _HEIGHT))
        owners = Image.new("L", canvas.size)
        for number in rng.permutation(len(tags))[: rng.choice(3, p=[0.1, 0.6, 0.3])]:
            cutout = _any_of(cutouts[tags[number]], rng)
            corner = tuple(rng.integers(np.subtract(canvas.size, cutout.size)).tolist())
            canvas.paste(cutout, corner, cutout)
            owners.paste(
                int(number) + 1, corner, cutout.getchannel("A").point(lambda a: a // 128 * 255)
            )
        photos.append(Masked(np.array(canvas), _masks_of(np.array(owners).astype(int) - 1, tags)))
    return photos


def aerial_views(sources: Sequence[Masked], n_photos: int, seed: int) -> list[Masked]:
    """Divide each photo into fields of one to three textures, which have no up and no centre."""
    rng = np.random.default_rng(seed)
    tiles = {tag: _tiles(sources, tag) for tag in _GROUNDS}
    tags = [tag for tag in _GROUNDS if tiles[tag]]
    places = np.indices((_HEIGHT, _WIDTH)).transpose(1, 2, 0)
    photos = []
    for _ in range(n_photos):
        seeds = rng.random((5, 2)) * (_HEIGHT, _WIDTH)
        fields = np.square(places[:, :, None] - seeds).sum(3).argmin(2)
        covers = rng.choice(rng.permutation(len(tags))[: rng.integers(1, 4)], len(seeds))
        pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
        for field, cover in enumerate(covers):
            tile = np.rot90(_any_of(tiles[tags[cover]], rng), int(rng.integers(4)))
            spread = np.pad(tile, ((0, _HEIGHT), (0, _WIDTH), (0, 0)), "symmetric")
            pixels[fields == field] = spread[:_HEIGHT, :_WIDTH][fields == field]
        photos.append(Masked(pixels, _masks_of(covers[fields], tags)))
    return photos


def _cutouts(sources: Sequence[Masked], tag: str) -> list[Image.Image]:
    """Return the largest region of this tag in each photo, scaled down, with transparency."""
    cutouts = []
    for pixels, masks in (each for each in sources if tag in each.masks):
        regions, _ = ndimage.label(masks[tag])
        largest = regions == 1 + np.bincount(regions.ravel(), minlength=2)[1:].argmax()
        cutout = Image.fromarray(np.dstack([pixels, largest.astype(np.uint8) * 255]))
        if max((cutout := cutout.crop(cutout.getbbox())).size) >= _THING_SIDE:
            cutout.thumbnail((_THING_SIDE, _THING_SIDE))
            cutouts.append(cutout)
    return cutouts


def _tiles(sources: Sequence[Masked], tag: str) -> list[NDArray[np.uint8]]:
    """Return the largest square inside this tag's mask in each photo, unless it is small."""
    tiles = []
    for pixels, masks in (each for each in sources if tag in each.masks):
        depths = ndimage.distance_transform_cdt(np.pad(masks[tag], 1))[1:-1, 1:-1]
        (y, x), reach = np.unravel_index(depths.argmax(), depths.shape), depths.max() - 1
        if 2 * reach >= _TILE_SIDE:
            tiles.append(pixels[y - reach : y + reach, x - reach : x + reach])
    return tiles


def _masks_of(owners: NDArray[Any], tags: list[str]) -> Masks:
    return {tags[number]: owners == number for number in np.unique(owners) if number >= 0}


def _any_of(choices: Sequence[Any], rng: np.random.Generator) -> Any:
    return choices[int(rng.integers(len(choices)))]
