"""Visual codebooks that learn from labels.

Each public name is imported on first use, so that `import codebooklearn` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from codebooklearn.bags import Bag as Bag
    from codebooklearn.bags import Bags as Bags
    from codebooklearn.bags import Chunk as Chunk
    from codebooklearn.codebooks.base import Codebook as Codebook
    from codebooklearn.codebooks.graph import GraphCodebook as GraphCodebook
    from codebooklearn.codebooks.kmeans import KMeansCodebook as KMeansCodebook
    from codebooklearn.codebooks.mean_shift import MeanShift as MeanShift
    from codebooklearn.codebooks.mixture import GaussianMixtureCodebook as GaussianMixtureCodebook
    from codebooklearn.codebooks.tree import VocabularyTree as VocabularyTree
    from codebooklearn.core.distributed import together as together
    from codebooklearn.core.errors import InputError as InputError
    from codebooklearn.core.errors import ModelFileError as ModelFileError
    from codebooklearn.core.errors import UnreadableImageError as UnreadableImageError
    from codebooklearn.core.registry import register as register
    from codebooklearn.data.images import read_image as read_image
    from codebooklearn.encoders.bag_of_words import BagOfWords as BagOfWords
    from codebooklearn.encoders.base import Encoder as Encoder
    from codebooklearn.encoders.fisher import FisherVectors as FisherVectors
    from codebooklearn.encoders.vlad import VLAD as VLAD
    from codebooklearn.features.dense import DenseSIFT as DenseSIFT
    from codebooklearn.features.extractor import Extractor as Extractor
    from codebooklearn.features.keypoints import KeypointSIFT as KeypointSIFT
    from codebooklearn.features.keypoints import KorniaSIFT as KorniaSIFT
    from codebooklearn.features.neural import DINOv2 as DINOv2
    from codebooklearn.features.neural import ModuleFeatures as ModuleFeatures
    from codebooklearn.features.orb import ORB as ORB
    from codebooklearn.matching.index import InvertedIndex as InvertedIndex
    from codebooklearn.matching.knn import IntersectionKNN as IntersectionKNN
    from codebooklearn.matching.ridge import IntersectionRidge as IntersectionRidge
    from codebooklearn.matching.similarity import intersection_kernel as intersection_kernel
    from codebooklearn.models.classifier import ImageClassifier as ImageClassifier
    from codebooklearn.models.localizer import TagLocalizer as TagLocalizer
    from codebooklearn.models.search import ImageSearch as ImageSearch
    from codebooklearn.storage.folders import editing as editing
    from codebooklearn.storage.folders import load as load
    from codebooklearn.storage.folders import save as save
    from codebooklearn.supervision.codebook import (
        WeaklySupervisedCodebook as WeaklySupervisedCodebook,
    )
    from codebooklearn.supervision.embedding import TagEmbedding as TagEmbedding
    from codebooklearn.supervision.propagator import LabelPropagator as LabelPropagator
    from codebooklearn.supervision.wordnet import wordnet_similarity as wordnet_similarity
    from codebooklearn.weights.base import WordWeights as WordWeights
    from codebooklearn.weights.fixed import EqualWeights as EqualWeights
    from codebooklearn.weights.fixed import IdfWeights as IdfWeights
    from codebooklearn.weights.learning import CodewordWeights as CodewordWeights
    from codebooklearn.weights.solve import solve_triplet_qp as solve_triplet_qp

_MODULES = {
    "Bag": "bags",
    "Bags": "bags",
    "Chunk": "bags",
    "Codebook": "codebooks.base",
    "GraphCodebook": "codebooks.graph",
    "KMeansCodebook": "codebooks.kmeans",
    "MeanShift": "codebooks.mean_shift",
    "GaussianMixtureCodebook": "codebooks.mixture",
    "VocabularyTree": "codebooks.tree",
    "together": "core.distributed",
    "InputError": "core.errors",
    "ModelFileError": "core.errors",
    "UnreadableImageError": "core.errors",
    "register": "core.registry",
    "read_image": "data.images",
    "BagOfWords": "encoders.bag_of_words",
    "Encoder": "encoders.base",
    "FisherVectors": "encoders.fisher",
    "VLAD": "encoders.vlad",
    "DenseSIFT": "features.dense",
    "Extractor": "features.extractor",
    "KeypointSIFT": "features.keypoints",
    "KorniaSIFT": "features.keypoints",
    "ORB": "features.orb",
    "DINOv2": "features.neural",
    "ModuleFeatures": "features.neural",
    "IntersectionKNN": "matching.knn",
    "IntersectionRidge": "matching.ridge",
    "InvertedIndex": "matching.index",
    "intersection_kernel": "matching.similarity",
    "ImageClassifier": "models.classifier",
    "TagLocalizer": "models.localizer",
    "ImageSearch": "models.search",
    "editing": "storage.folders",
    "load": "storage.folders",
    "save": "storage.folders",
    "WeaklySupervisedCodebook": "supervision.codebook",
    "TagEmbedding": "supervision.embedding",
    "LabelPropagator": "supervision.propagator",
    "wordnet_similarity": "supervision.wordnet",
    "WordWeights": "weights.base",
    "EqualWeights": "weights.fixed",
    "IdfWeights": "weights.fixed",
    "CodewordWeights": "weights.learning",
    "solve_triplet_qp": "weights.solve",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
