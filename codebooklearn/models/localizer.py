"""Tagged photos in, the place of each tag out."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.bags import Bag, check_positions
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Seed, as_generator, as_numpy
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.errors import InputError
from codebooklearn.core.progress import stage
from codebooklearn.core.sparse import SparseRows
from codebooklearn.data.images import ImageLike
from codebooklearn.features.dense import DenseSIFT
from codebooklearn.features.extractor import Extractor, Folder
from codebooklearn.models.base import ImageModel, Photos, as_photos
from codebooklearn.supervision.codebook import WeaklySupervisedCodebook
from codebooklearn.supervision.heat import Located, smoothed
from codebooklearn.supervision.tags import Tags, tag_name

_WORDS_PER_PATCH = 3
_ROWS, _RINGS = 6, 3  # zones of a photo: by height, and by distance from the middle column
_BACKGROUND = 0.3  # the affinity of "none of these tags", where an average word has 1


class TagLocalizer(ImageModel):
    """Learns what each tag looks like, and where it tends to be, from whole photos' tags alone.

    Parameters
    ----------
    features, codebook : estimators for those stages. A `WeaklySupervisedCodebook` also sets how
        tags are propagated to patches.
    smoothing : the blur of heat maps, as a share of the photo's longer side.
    layout : how much, from 0 to 1, place counts beside looks: that sky is high, say, and that
        what is tagged is seldom at the edge. Use 0 for aerial or microscope pictures.
    n_patches : the patches that tags are propagated to, drawn at random.
    cache, skip_unreadable : see `ImageClassifier`.

    Attributes
    ----------
    tags_, tag_counts_, senses_ : the tags, how many photos have each, and their WordNet senses.
    affinity_ : words x tags; above 1 where a word speaks for a tag.
    """

    default_features = DenseSIFT((8, 16, 32), colour=True, max_side=320)
    default_codebook = WeaklySupervisedCodebook()

    def __init__(
        self,
        *,
        features: Extractor | None = None,
        codebook: Codebook | None = None,
        smoothing: float = 0.045,
        layout: float = 1.0,
        n_patches: int = 1_000_000,
        cache: Folder | None = None,
        skip_unreadable: bool = False,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.features = features
        self.codebook = codebook
        self.smoothing = smoothing
        self.layout = layout
        self.n_patches = n_patches
        self.cache = cache
        self.skip_unreadable = skip_unreadable
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_number("smoothing", self.smoothing, 0.005, 1)
        check_number("layout", self.layout, 0, 1)
        check_integer("n_patches", self.n_patches)

    def fit(self, images: Photos, tags: Sequence[Any]) -> Self:
        """`tags` gives each image a list of strings, or a map from them to a box, a mask or None."""
        self.check_settings()
        photos, device = as_photos(images), self._device
        table = Tags.read(tags, len(photos))
        if not table.names:
            raise InputError("no photo has a tag: give some of them at least one")
        features, bags = self._training_bags(photos)
        codebook = self._fit_codebook(bags, tags, min(1000, int(bags.counts.sum()) // 200))

        with stage("propagation"):
            is_weak = isinstance(codebook, WeaklySupervisedCodebook)
            settings: Any = codebook if is_weak else WeaklySupervisedCodebook(device=self.device)
            supervisor = settings.supervisor(table)
            sample = bags.sample(self.n_patches, as_generator(self.random_state))
            patches, candidates = sample.whole(device), table.candidates(sample, device)
            check_positions(patches.frames, "localising", patches.sizes)
            if not len(labels := candidates.values):
                raise InputError(
                    "no tagged photo has any features: use larger photos, or wider boxes"
                )
            words = codebook.assign(patches.descriptors)[:, 0]
            for _ in range(settings.max_rounds if supervisor.rule == "paper" else 1):
                labels, _, affinity = supervisor.relabel(
                    candidates, labels, patches.owners, words, codebook.n_words_
                )

            zones = _zones(patches.frames[:, :2] / patches.sizes[patches.owners].flip(1))[
                candidates.rows
            ]
            counts = (
                SparseRows.from_entries(
                    zones, candidates.columns, (_ROWS * _RINGS, len(table.names)), labels
                ).dense()
                + 20
            )
        self.zone_affinity_ = counts / counts.sum(0) / (counts.sum(1, keepdim=True) / counts.sum())
        self.affinity_ = (
            affinity
            if supervisor.rule == "competition"
            else affinity / affinity.mean().clamp(min=1e-12)
        )
        self.tag_counts_ = np.bincount(
            [tag for own in table.of_photos for tag in own], minlength=len(table.names)
        )
        self.tags_, self.senses_ = table.names, supervisor.senses
        self.features_, self.codebook_, self.skipped_ = features, codebook, bags.problems
        return self

    def locate(
        self,
        image: ImageLike | Bag,
        among: Sequence[str] | None = None,
        max_side: int | None = None,
    ) -> Located:
        """The maps of several tags at once, no larger than `max_side`.

        The tags `among` compete for each patch: name those that the photo has, or by default all.
        """
        numbers = self.tag_numbers(self.tags_ if among is None else among)
        if not numbers:
            raise InputError("among names no tag: give at least one, or None for all")
        bag = self._bag_of(image)
        grids = smoothed(bag, self._shares(bag, numbers), self.smoothing)
        scale = min(1, (max_side or max(bag.size)) / max(bag.size))
        height, width = (max(1, round(scale * length)) for length in bag.size)
        return Located(
            {self.tags_[tag]: grid for tag, grid in zip(numbers, grids, strict=True)},
            bag.size,
            (height, width),
        )

    def heatmap(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """The chance that each pixel shows the tag, of the image's height x width."""
        return self._locate_one(image, tag, among).heatmap(tag)

    def mask(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """A soft mask: above 0.5 where the tag is likelier than any other, and than none."""
        return self._locate_one(image, tag, among).mask(tag)

    def boxes(
        self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None = None
    ) -> list[tuple[int, int, int, int]]:
        """The (left, top, right, bottom) of each region of the mask, largest first."""
        return self._locate_one(image, tag, among).boxes(tag)

    def suggest_tags(self, image: ImageLike | Bag, k: int = 5) -> list[str]:
        """The `k` tags that explain most of the photo, likeliest first."""
        bag = self._bag_of(image)
        if not len(bag):
            return []
        affinity = self._affinities(bag, list(range(len(self.tags_))))
        prior = (
            torch.as_tensor(self.tag_counts_, dtype=torch.float32, device=affinity.device)
            ** PRIOR_POWER
        )
        mixture = prior / prior.sum()
        for _ in range(MIXTURE_ROUNDS):  # EM for the share of the photo that each tag covers
            mixture = (
                mixture * (affinity.T @ (1 / (affinity @ mixture).clamp(min=1e-20))) / len(bag)
            )
        return [
            self.tags_[tag]
            for tag in np.argsort(-as_numpy(mixture), kind="stable")[: check_integer("k", k)]
        ]

    def tag_numbers(self, tags: Sequence[str]) -> list[int]:
        """The places of some tags in `tags_`, without repeats. An unknown one is an error."""
        self._check_fitted()
        numbers = {name: number for number, name in enumerate(self.tags_)}
        names = dict.fromkeys(map(tag_name, [tags] if isinstance(tags, str) else tags))
        return [numbers[check_choice("tag", name, numbers)] for name in names]

    def _locate_one(self, image: ImageLike | Bag, tag: str, among: Sequence[str] | None) -> Located:
        self.tag_numbers([tag])
        return self.locate(
            image, None if among is None else [tag, *([among] if isinstance(among, str) else among)]
        )

    def _bag_of(self, image: ImageLike | Bag) -> Bag:
        self._check_fitted()
        bag = image if isinstance(image, Bag) else self._extractor.transform([image])[0]
        check_positions(bag.frames, "localising", torch.tensor(bag.size, device=bag.frames.device))
        return bag

    def _affinities(self, bag: Bag, tags: list[int]) -> Tensor:
        """Patches x tags."""
        device = self._device
        words = self.codebook_.assign(
            bag.descriptors.to(device), min(_WORDS_PER_PATCH, self.codebook_.n_words_)
        )
        looks = self.affinity_.to(device)[:, tags][
            torch.where(words >= 0, words, words[:, :1])
        ].mean(1)
        return (
            looks
            * self.zone_affinity_.to(device)[:, tags][_zones(_places(bag, device))] ** self.layout
        )

    def _shares(self, bag: Bag, tags: list[int]) -> Tensor:
        """Each tag's share of each patch. The rest goes to the background, more so near the edge."""
        affinities = self._affinities(bag, tags)
        outwardness = 4 * (_places(bag, affinities.device) - 0.5).square().sum(1, keepdim=True)
        background = _BACKGROUND * (self.layout * (outwardness - 0.6)).exp()
        return affinities / (affinities.sum(1, keepdim=True) + background)


def _places(bag: Bag, device: torch.device) -> Tensor:
    """Positions as shares of the photo's width and height."""
    return bag.positions.to(device) / torch.tensor(bag.size[::-1], device=device)


def _zones(places: Tensor) -> Tensor:
    rows = (places[:, 1] * _ROWS).long().clamp(0, _ROWS - 1)
    return rows * _RINGS + ((places[:, 0] - 0.5).abs() * 2 * _RINGS).long().clamp(max=_RINGS - 1)


PRIOR_POWER = 0.5
MIXTURE_ROUNDS = 5
