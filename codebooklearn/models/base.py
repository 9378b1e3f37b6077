"""What the three models share: photos become bags, and parts follow the model's device and seed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from sklearn.base import clone

from codebooklearn.bags import Bags, as_bags
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.arrays import Seed
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.team import map_blocks
from codebooklearn.features.extractor import Extractor, Folder, Images, as_image_list

Part = TypeVar("Part", bound=Estimator)
Result = TypeVar("Result")
Photos = Images | Bags


class ImageModel(Estimator):
    """Takes images, or `Bags` of your own descriptors in their place."""

    default_features: ClassVar[Extractor]
    default_codebook: ClassVar[Codebook]

    features: Extractor | None
    codebook: Codebook | None
    cache: Folder | None
    skip_unreadable: bool
    random_state: Seed
    features_: Extractor | None

    def check_settings(self) -> None:
        for name, part, kind in (
            ("features", self.features, Extractor),
            ("codebook", self.codebook, Codebook),
        ):
            if part is not None and not isinstance(part, kind):
                raise InputError(f"{name} must be a codebooklearn {kind.__name__}, not {part!r}")
        for part in self.get_params(deep=False).values():
            if isinstance(part, Estimator):
                part.check_settings()

    @property
    def _extractor(self) -> Extractor:
        if self.features_ is None:
            raise InputError(
                "this model was fitted on descriptors, so give it Bags, or fit it with "
                "features= set"
            )
        return self.features_

    def _adopt(self, given: Part | None, default: Part) -> Part:
        """An unfitted copy of a part. It takes the model's device unless it names its own."""
        part: Part = clone(default if given is None else given)
        if part.device == "auto":
            part.set_params(device=self.device)
        if given is None and "random_state" in part.get_params():
            part.set_params(random_state=self.random_state)
        return part

    def _training_bags(self, photos: list[Any] | Bags) -> tuple[Extractor | None, Bags]:
        if not len(photos):
            raise InputError("there are no images to learn from: give at least one")
        features = self._adopt(self.features, self.default_features)
        if isinstance(photos, Bags):
            return None if self.features is None else features, photos
        bags = features.transform(photos, cache=self.cache, skip_unreadable=self.skip_unreadable)
        if len(bags.problems) == len(bags):
            raise InputError(f"none of the photos can be read; the first: {bags.problems[0]}")
        return features, bags

    def _fit_codebook(self, bags: Bags, labels: Any, n_words: int) -> Codebook:
        """A fitted codebook is used as it is. One without a size gets at most `n_words`."""
        if self.codebook is not None and self.codebook.__sklearn_is_fitted__():
            return self.codebook
        codebook = self._adopt(self.codebook, self.default_codebook)
        if codebook.n_words is None:
            codebook.set_params(n_words=max(1, min(n_words, int(bags.counts.sum()) // 4)))
        return codebook.fit(bags, labels)

    def _map_batches(
        self,
        work: Callable[[Bags, int], Iterable[Result]],
        photos: list[Any] | Bags,
        problems: dict[int, str],
    ) -> Iterator[Result]:
        """All that `work` yields for the bags of a few new photos and the place of the first.

        Descriptors stay in the process that made them. Skipped photos are added to `problems`.
        """

        def results_of(block: slice) -> Iterator[tuple[Result, dict[int, str]]]:
            first, own = block.start, photos[block]
            for bags in (
                [own]
                if isinstance(own, Bags)
                else self._extractor.stream(own, skip_unreadable=self.skip_unreadable)
            ):
                skipped = {first + photo: problem for photo, problem in bags.problems.items()}
                yield from ((result, skipped) for result in work(bags, first))
                first += len(bags)

        for result, skipped in map_blocks(results_of, len(photos)):
            problems.update(skipped)
            yield result


def as_photos(given: Photos) -> list[Any] | Bags:
    bags = as_bags(given)
    return as_image_list(given) if bags is None else bags  # type: ignore[arg-type]
