"""Visual codebooks that learn from labels.

Each public name is imported on first use, so that `import codebooklearn` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from codebooklearn.bags import Bags as Bags
    from codebooklearn.codebooks.graph import GraphCodebook as GraphCodebook
    from codebooklearn.codebooks.kmeans import KMeansCodebook as KMeansCodebook
    from codebooklearn.codebooks.mean_shift import MeanShift as MeanShift
    from codebooklearn.codebooks.tree import VocabularyTree as VocabularyTree
    from codebooklearn.core.errors import InputError as InputError
    from codebooklearn.core.errors import ModelFileError as ModelFileError
    from codebooklearn.core.errors import UnreadableImageError as UnreadableImageError
    from codebooklearn.core.team import together as together
    from codebooklearn.data.images import read_image as read_image
    from codebooklearn.encoding import BagOfWords as BagOfWords
    from codebooklearn.features.dense import DenseSIFT as DenseSIFT
    from codebooklearn.features.keypoints import KeypointSIFT as KeypointSIFT
    from codebooklearn.features.keypoints import KorniaSIFT as KorniaSIFT
    from codebooklearn.features.learnt import DINOv2 as DINOv2
    from codebooklearn.features.learnt import ModuleFeatures as ModuleFeatures
    from codebooklearn.matching.classifiers import IntersectionKNN as IntersectionKNN
    from codebooklearn.matching.classifiers import IntersectionRidge as IntersectionRidge
    from codebooklearn.matching.index import InvertedIndex as InvertedIndex
    from codebooklearn.matching.similarity import intersection_kernel as intersection_kernel
    from codebooklearn.models.classifier import ImageClassifier as ImageClassifier
    from codebooklearn.models.localizer import TagLocalizer as TagLocalizer
    from codebooklearn.models.search import ImageSearch as ImageSearch
    from codebooklearn.storage import editing as editing
    from codebooklearn.storage import load as load
    from codebooklearn.storage import save as save
    from codebooklearn.supervision.codebook import (
        WeaklySupervisedCodebook as WeaklySupervisedCodebook,
    )
    from codebooklearn.supervision.embedding import TagEmbedding as TagEmbedding
    from codebooklearn.supervision.wordnet import wordnet_similarity as wordnet_similarity
    from codebooklearn.weights.learning import CodewordWeights as CodewordWeights
    from codebooklearn.weights.learning import EqualWeights as EqualWeights
    from codebooklearn.weights.learning import IdfWeights as IdfWeights
    from codebooklearn.weights.solve import solve_triplet_qp as solve_triplet_qp

_MODULES = {
    "Bags": "bags",
    "GraphCodebook": "codebooks.graph",
    "KMeansCodebook": "codebooks.kmeans",
    "MeanShift": "codebooks.mean_shift",
    "VocabularyTree": "codebooks.tree",
    "InputError": "core.errors",
    "ModelFileError": "core.errors",
    "UnreadableImageError": "core.errors",
    "together": "core.team",
    "read_image": "data.images",
    "BagOfWords": "encoding",
    "DenseSIFT": "features.dense",
    "KeypointSIFT": "features.keypoints",
    "KorniaSIFT": "features.keypoints",
    "DINOv2": "features.learnt",
    "ModuleFeatures": "features.learnt",
    "IntersectionKNN": "matching.classifiers",
    "IntersectionRidge": "matching.classifiers",
    "InvertedIndex": "matching.index",
    "intersection_kernel": "matching.similarity",
    "ImageClassifier": "models.classifier",
    "TagLocalizer": "models.localizer",
    "ImageSearch": "models.search",
    "editing": "storage",
    "load": "storage",
    "save": "storage",
    "WeaklySupervisedCodebook": "supervision.codebook",
    "TagEmbedding": "supervision.embedding",
    "wordnet_similarity": "supervision.wordnet",
    "CodewordWeights": "weights.learning",
    "EqualWeights": "weights.learning",
    "IdfWeights": "weights.learning",
    "solve_triplet_qp": "weights.solve",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
