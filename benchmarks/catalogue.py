"""Every benchmark, by name."""

from pathlib import Path

from benchmarks import primitives, retrieval, tasks, vocabularies
from benchmarks.inputs import Inputs
from benchmarks.measuring import Row

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        primitives.decoding,
        primitives.sift,
        primitives.nearest,
        primitives.intersection,
        primitives.qp,
        primitives.million_words,
        tasks.pipeline,
        retrieval.search,
        retrieval.query,
        retrieval.million_photos,
        vocabularies.mean_shift,
        vocabularies.beam,
        vocabularies.wordnet,
        vocabularies.supervision,
        vocabularies.flickr_scale,
        tasks.commands,
        tasks.large_classifier,
        tasks.large_search_and_localizer,
    )
}


def run(name: str, data: Path | None, scratch: Path) -> list[Row]:
    return list(BENCHMARKS[name](Inputs(data, scratch)))
