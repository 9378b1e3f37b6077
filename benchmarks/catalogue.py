"""Every benchmark, by name."""

from pathlib import Path

from benchmarks import (
    commands,
    encodings,
    features,
    matching,
    pipeline,
    retrieval,
    throughput,
    triton_kernels,
    upkeep,
    vocabularies,
    weights,
    words,
)
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row, patience

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        features.decoding,
        features.sift,
        features.keypoints,
        features.network,
        words.kmeans,
        words.nearest,
        words.encoding,
        encodings.mixture,
        encodings.fisher,
        encodings.vlad,
        matching.intersection,
        matching.classifiers,
        weights.qp,
        weights.million_words,
        pipeline.pipeline,
        retrieval.search,
        retrieval.query,
        retrieval.million_photos,
        vocabularies.mean_shift,
        vocabularies.beam,
        vocabularies.wordnet,
        vocabularies.supervision,
        vocabularies.flickr_scale,
        commands.start_up,
        commands.classifying,
        commands.searching,
        commands.localizing,
        commands.large_photos,
        commands.two_processes,
        upkeep.video,
        upkeep.upkeep,
        triton_kernels.triton_kernels,
        throughput.many_descriptors,
        throughput.many_photos,
        throughput.dinov2,
        throughput.training,
    )
}


def run(name: str, data: Path | None, scratch: Path) -> list[Row]:
    if data is None:
        patience.set(0.3)
    return list(BENCHMARKS[name](Inputs(data, scratch)))
