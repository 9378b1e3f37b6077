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
        retrieval.million_photos,
        vocabularies.mean_shift,
        vocabularies.beam,
        vocabularies.wordnet,
        vocabularies.supervision,
        tasks.commands,
        tasks.large_training,
    )
}


def run(name: str, data: Path | None, scratch: Path) -> list[Row]:
    return list(BENCHMARKS[name](Inputs(data, scratch)))
