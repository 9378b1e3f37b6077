"""Vectors of locally aggregated descriptors (Jégou et al. 2010)."""

from torch import Tensor

from codebooklearn.bags import Bags, Chunk
from codebooklearn.codebooks.base import Codebook, usual_size
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import kept_on
from codebooklearn.encoders.residuals import ResidualEncoder
from codebooklearn.kernels.weighted_sums import weighted_sums

_MOST_WORDS, _MOST_VALUES = 256, 2**15
# A global descriptor tells more than fine words do, above all when examples are few.
_WORDS_BESIDE_GLOBAL = 8


@register("vlad")
class VLAD(ResidualEncoder):
    """Encodes each photo by the sum of its descriptors' residuals from each visual word.

    Any codebook serves. Residuals are taken in the coordinates in which it measures distances, so a
    learnt metric applies to them too.

    The output is dense, with `n_dims` values for each word, or the rank of the codebook's metric,
    and column c belongs to word c modulo `n_words_`. Vectors have unit length, and are compared by
    their dot product.

    Parameters
    ----------
    codebook : Codebook, default=None
        The visual words. A fitted codebook is used as it is, and an unfitted one is cloned and
        fitted. None means k-means with one word for every 64 descriptors, up to 256 words or, for
        long descriptors, as many as give 32,768 values. Beside a global descriptor it has 8 words.
    power : float, default=0.5
        The exponent, up to 1, to which the size of each value is raised. 0.5 is the signed square
        root.
    intra_normalization : float, default=0.7
        How far each word's block is scaled towards the same length, from 0 (not at all) to 1.
    global_weight : float, default=None
        If the features have a descriptor of the whole photo, such as a network's class token, this
        is its share of the similarity of two photos. It is appended to the vector. None means a
        share that falls from 1 towards 0.7 as there are more training photos.
    device : str, default="auto"
        Where to compute: "auto", "cpu", "cuda" or "cuda:n". "auto" uses a supported GPU if there is
        one, unless the work is too small to gain from it.

    Attributes
    ----------
    codebook_ : Codebook
        The fitted codebook.
    n_words_ : int
        The number of visual words.
    n_features_in_ : int
        The number of dimensions of a descriptor.
    n_global_dims_ : int
        The number of dimensions of the global descriptor, or 0 if none is used.
    global_weight_ : float
        The share that the global descriptor gets.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> words = cl.Codebook().set_words([[0.0], [10.0]])
    >>> cl.VLAD(words).fit_transform(cl.Bags.from_arrays([[[1.0], [9.0]]])).round(2)
    array([[ 0.71, -0.71]], dtype=float32)
    """

    def __init__(
        self,
        codebook: Codebook | None = None,
        *,
        power: float = 0.5,
        intra_normalization: float = 0.7,
        global_weight: float | None = None,
        device: str = "auto",
    ) -> None:
        self.codebook = codebook
        self.power = power
        self.intra_normalization = intra_normalization
        self.global_weight = global_weight
        self.device = device

    def _usual_words(self, bags: Bags) -> int:
        most = min(_MOST_WORDS, max(_MOST_VALUES // max(bags.n_dims, 1), 1))
        if self.global_weight != 0 and bags.n_global_dims:
            most = min(most, _WORDS_BESIDE_GLOBAL)
        return min(usual_size(int(bags.counts.sum())), most)

    def _blocks(self, chunk: Chunk) -> Tensor:
        book = self.codebook_
        shape = (len(chunk), *book.vocabulary_.words.vectors.shape)
        if not len(chunk.descriptors):
            return chunk.frames.new_zeros(shape)
        groups = chunk.image_index * self.n_words_ + book.assign(chunk.descriptors)[:, 0]
        members = SparseRows.of_groups(groups, len(chunk) * self.n_words_)
        sums = weighted_sums(members, book.transform_.transform(chunk.descriptors))
        words = kept_on(book.vocabulary_.words.vectors, sums.device)
        return sums[:, :-1].view(shape) - sums[:, -1].view(*shape[:2], 1) * words
