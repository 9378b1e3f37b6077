"""Spatial pyramids of visual word counts (Lazebnik et al. 2006)."""

import torch
from torch import Tensor

from codebooklearn.bags import Chunk, check_positions
from codebooklearn.codebooks.base import Codebook
from codebooklearn.core.checks import MAX_LEVELS, check_integer, check_number
from codebooklearn.core.errors import InputError
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows, offsets_of, sum_runs
from codebooklearn.core.transfers import to_device
from codebooklearn.encoders.base import Encoder

_MAX_COLUMNS = 2**31 - 1


@register("bag_of_words")
class BagOfWords(Encoder):
    """Encodes each photo as a spatial pyramid of visual word counts.

    The output is sparse, with shape (n_images, n_cells * n_words). Each cell of the pyramid has
    `n_words` consecutive columns, and the cells of the coarsest level come first.

    A row sums to 1, or to 0 for an image without descriptors. Each level sums to its weight in the
    pyramid match kernel (Lazebnik et al. 2006), so the plain histogram intersection of two rows
    equals that kernel.

    Parameters
    ----------
    codebook : Codebook, default=None
        The visual words. A fitted codebook is used as it is, and an unfitted one is cloned and
        fitted. None means k-means with up to 2,000 words.
    levels : int, default=1
        The finest level of the pyramid, from 0 to 8. Level l has 2^l x 2^l cells, and levels 0 to
        `levels` are all kept. Above 0, the bags must have positions and photo sizes.
    n_assignments : int, default=1
        The number of nearest visual words, at most 64, for which each descriptor is counted. A
        value above 1 gives soft assignment.
    power : float, default=1.0
        The exponent, from 0 to 1, to which the counts are raised before they are normalised. A
        value of 0.5 reduces the influence of repeated textures.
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

    Examples
    --------
    >>> import codebooklearn as cl
    >>> bags = cl.Bags.from_arrays([[[0.0], [0.0], [9.0], [0.0]], [[9.0]]])
    >>> histograms = cl.BagOfWords(cl.KMeansCodebook(2), levels=0).fit_transform(bags)
    >>> sorted(histograms.toarray()[0].tolist())
    [0.25, 0.75]
    """

    def __init__(
        self,
        codebook: Codebook | None = None,
        *,
        levels: int = 1,
        n_assignments: int = 1,
        power: float = 1.0,
        device: str = "auto",
    ) -> None:
        self.codebook = codebook
        self.levels = levels
        self.n_assignments = n_assignments
        self.power = power
        self.device = device

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        super().check_settings()
        check_integer("n_assignments", self.n_assignments, high=64)
        check_number("power", self.power, 0, 1)
        cells = _cells_before(check_integer("levels", self.levels, 0, MAX_LEVELS) + 1)
        if self.codebook is not None and cells * (self.codebook.n_words or 1) > _MAX_COLUMNS:
            raise InputError(
                f"{cells} cells of {self.codebook.n_words} words exceed 2^31 columns: "
                "lower levels or n_words"
            )

    def encode_chunk(self, chunk: Chunk) -> SparseRows:
        """Assign the descriptors of several photos to visual words, and count the words.

        Parameters
        ----------
        chunk : Chunk
            The photos' descriptors and frames, on the device.

        Returns
        -------
        SparseRows of shape (n_images, n_cells * n_words)
            The normalised pyramid of each photo, on the device.
        """
        words = self.codebook_.assign_softly(chunk.descriptors, self.n_assignments)
        return self.pyramids(chunk, words)

    def pyramids(self, chunk: Chunk, words: Tensor) -> SparseRows:
        """Build the pyramids of several photos whose descriptors are already assigned to words.

        Parameters
        ----------
        chunk : Chunk
            The photos' descriptors and frames, on the device.
        words : Tensor of shape (n_descriptors, n_assignments)
            The indices of each descriptor's visual words.

        Returns
        -------
        SparseRows of shape (n_images, n_cells * n_words)
            The normalised pyramid of each photo, on the device.
        """
        n_words, n_levels = self.codebook_.n_words_, self.levels + 1
        columns = _cells(chunk, self.levels)[:, :, None] * n_words + words[:, None, :]
        shape = (len(chunk), _cells_before(n_levels) * n_words)
        counts = SparseRows.from_entries(chunk.image_index[:, None, None], columns, shape)

        ends = to_device(
            [_cells_before(level + 1) * n_words for level in range(n_levels)], counts.device
        )
        rows, levels = counts.rows, torch.bucketize(counts.columns, ends, right=True)
        level_weights = to_device(
            [2.0 ** (max(level - 1, 0) - self.levels) for level in range(n_levels)], counts.device
        )
        values = counts.values.float() ** self.power
        _, lengths = (rows * n_levels + levels).unique_consecutive(return_counts=True)
        totals = sum_runs(values, offsets_of(lengths)).repeat_interleave(
            lengths, output_size=len(values)
        )
        return counts.with_values(values / totals * level_weights[levels])


def _cells(chunk: Chunk, levels: int) -> Tensor:
    """Return each descriptor's cell at each level. Cells are numbered through the whole pyramid."""
    if not levels or not len(chunk.image_index):
        return chunk.image_index.new_zeros(len(chunk.image_index), 1, dtype=torch.int32)
    sizes = chunk.sizes[chunk.image_index].flip(1)
    check_positions(chunk.frames, "a spatial pyramid (levels above 0)", sizes)
    finest = (chunk.frames[:, :2] * 2**levels / sizes).clamp(0, 2**levels - 1).int()
    x, y = finest[:, 0], finest[:, 1]
    return torch.stack(
        [
            _cells_before(level) + (y >> (levels - level) << level) + (x >> (levels - level))
            for level in range(levels + 1)
        ],
        dim=1,
    )


def _cells_before(level: int) -> int:
    return ((1 << 2 * level) - 1) // 3
