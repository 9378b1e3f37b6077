"""The nearest-neighbour classifier, with its correction for hubness."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from codebooklearn.core.arrays import Seed
from codebooklearn.core.checks import check_choice, check_integer, check_number
from codebooklearn.core.dense import Rows
from codebooklearn.core.ranking import largest
from codebooklearn.core.registry import register
from codebooklearn.core.sampling import USUAL_LANDMARKS
from codebooklearn.core.transfers import kept_on, to_device
from codebooklearn.matching.classifiers import IntersectionClassifier, over_similarities
from codebooklearn.similarity import similarity_named

_HUBNESS_NEIGHBOURS = 15


@register("knn")
class IntersectionKNN(IntersectionClassifier):
    """The training photos that are most similar to a photo vote on its class.

    Parameters
    ----------
    n_neighbors : int, default=15
        The number of neighbours that vote. It is capped at the number of photos in a class of
        median size, because a larger class would otherwise outvote that class whatever the photo
        shows.
    voting : {"rank", "votes"}, default="rank"
        With "rank", each neighbour adds to its class the share of the neighbours up to its rank
        that are of that class (the confidence of Cai et al. 2010, section 6.1). With "votes", each
        neighbour has one vote, and a tie goes to the class with the nearest neighbour.
    hubness : float, default=0.6
        The strength, from 0 to 1, of a penalty on training photos that resemble everything. This
        share of a training photo's mean similarity to its own 15 nearest neighbours is subtracted
        from its similarity to every query.
    n_landmarks : int, default=5000
        If there are more training photos than this, the neighbours for that penalty are sought in a
        random subset of this many, so that fitting takes linear time. All training photos still
        vote.
    similarity : {"intersection", "dot"}, default="intersection"
        How two vectors are compared: by histogram intersection, Σ min(a, b), which needs
        nonnegative values, or by the dot product, which takes values of any sign.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in sorted order.
    n_neighbors_ : int
        The number of neighbours that vote, after the cap.
    references_ : SparseRows or DenseRows of shape (n_images, n_columns)
        The training vectors. Long dense ones are kept in four bits a value.
    labels_ : torch.Tensor of shape (n_images,)
        The index in `classes_` of each training photo's class.
    penalties_ : torch.Tensor of shape (n_images,)
        The hubness penalty of each training photo.
    n_features_in_ : int
        The number of columns of the training vectors.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.IntersectionKNN(1).fit([[3, 0], [0, 3]], ["a", "b"]).predict([[2, 1]]).tolist()
    ['a']
    """

    saved_fields = ("n_neighbors_", "penalties_")

    def __init__(
        self,
        n_neighbors: int = 15,
        *,
        voting: str = "rank",
        hubness: float = 0.6,
        n_landmarks: int = USUAL_LANDMARKS,
        similarity: str = "intersection",
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.voting = voting
        self.hubness = hubness
        self.n_landmarks = n_landmarks
        self.similarity = similarity
        self.device = device
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter has an invalid value."""
        super().check_settings()
        check_integer("n_landmarks", self.n_landmarks)
        check_integer("n_neighbors", self.n_neighbors)
        check_choice("voting", self.voting, ["rank", "votes"])
        check_number("hubness", self.hubness, 0, 1)

    def _learn(self, histograms: Rows, labels: Tensor, gram: Tensor | None) -> None:
        def popularity() -> Tensor:
            among, device = self._landmarks(labels), self._device_for(histograms)
            others = histograms if len(among) == len(histograms) else histograms[among]
            reduce = partial(_popularity, among=to_device(among, device))
            similarity = similarity_named(self.similarity)
            return over_similarities(histograms, others, similarity, reduce, device)

        if gram is None:
            self._learn_votes(labels, popularity)
        else:
            self._learn_from_gram(gram, labels)
        self._keep(histograms, labels)

    def _learn_from_gram(self, gram: Tensor, labels: Tensor) -> None:
        among = to_device(self._landmarks(labels), gram.device)
        self._learn_votes(labels, lambda: _popularity(gram[:, among], slice(0, len(gram)), among))

    def _learn_votes(self, labels: Tensor, popularity: Callable[[], Tensor]) -> None:
        usual_class = int(torch.bincount(labels).sort().values[len(self.classes_) // 2])
        self.n_neighbors_, self.labels_ = min(int(self.n_neighbors), usual_class), labels
        self.penalties_ = (
            self.hubness * popularity() if self.hubness else torch.zeros(len(labels), device="cpu")
        )

    def _score(self, similarities: Tensor) -> Tensor:
        device, k = similarities.device, self.n_neighbors_
        _, neighbours = largest(similarities - kept_on(self.penalties_, device), k)
        is_class = one_hot(kept_on(self.labels_, device)[neighbours], len(self.classes_))
        ranks = torch.arange(1, k + 1, device=device)[:, None]
        if self.voting == "rank":
            return (is_class * is_class.cumsum(1) / ranks).sum(1) / k
        return (is_class.sum(1) + (is_class / ranks).amax(1) / 1000) / k


def _popularity(block: Tensor, rows: slice, among: Tensor) -> Tensor:
    """Return each row's mean similarity to its nearest others. The columns are the rows `among`."""
    k = max(1, min(_HUBNESS_NEIGHBOURS, len(among) - 1))
    is_itself = torch.arange(rows.start, rows.stop, device=block.device)[:, None] == among
    return block.masked_fill_(is_itself, 0).topk(k).values.mean(1)
