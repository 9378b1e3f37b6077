"""Each experiment, on a tiny set in its layout."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from codebooklearn.cli.reproduce import EXPERIMENTS

CLASSES = ["void", "cow", "car", "face", "building", "grass", "sky"]
RENAMED = dict(zip(["cat", "cup", "rocket", "brick", "grass", "gravel"], CLASSES[1:], strict=True))


@pytest.fixture(scope="module")
def sets(tmp_path_factory, folder, scenes, pictures):
    root = tmp_path_factory.mktemp("sets")

    def write(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content) if isinstance(content, str) else content.save(root / name)

    for number in range(16):
        view = pictures[number // 4].rotate(9 * number).resize((128, 96))
        write(f"ukbench/ukbench{number:05}.jpg", view)
        write(f"oxford/images/photo_{number}.jpg", view)
    for grade, text in {
        "query": "oxc1_photo_0 0 0 120 90",
        "good": "photo_0\nphoto_1\nphoto_2",
        "ok": "photo_3",
        "junk": "photo_4",
    }.items():
        write(f"oxford/groundtruth/all_souls_1_{grade}.txt", text)

    table, listings = ["path,tags"], {"train": [], "test": []}
    for number, scene in enumerate(scenes[:18]):
        numbers = [CLASSES.index(RENAMED[tag]) for tag in scene.tags]
        photo, part = Image.fromarray(scene.pixels[::2, ::2]), "test" if number < 3 else "train"
        mask = sum(
            own * mask[::2, ::2] for own, mask in zip(numbers, scene.masks.values(), strict=True)
        )
        write(f"msrc/images/{number}.jpg", photo)
        write(f"msrc/masks/{number}.png", Image.fromarray(mask.astype(np.uint8)))
        write(f"corel/{part}_jpeg/{number}.jpeg", photo)
        table.append(f"images/{number}.jpg,{';'.join(CLASSES[own] for own in numbers)}")
        listings[part].append(" ".join(map(str, [number, *numbers])))
    for name, lines in {
        "msrc/tags.csv": table, "msrc/classes.txt": CLASSES, "corel/labels/words": CLASSES[1:],
        "corel/labels/training_label": listings["train"],
        "corel/labels/test_label": listings["test"],
    }.items():  # fmt: skip
        write(name, "\n".join(lines))
    (root / "classes").symlink_to(folder)
    return root


CASES = {
    "scene15": (
        "classes",
        "repeats=4 n_training=5 n_words=300 n_few_words=20 n_triplets=300",
        "SVM",
        70,
    ),
    "graz": ("classes", "repeats=4 n_words=60 n_triplets=300", "SVM", 70),
    "convergence": ("classes", "rounds=2 n_training=5 n_words=60 n_triplets=300", "round 2", 50),
    "oxford": ("oxford", "n_positives=2", "default search for the object", 90),
    "ukbench": ("ukbench", "n_words=100", "all photos", 3.9),
    "tagged": ("corel", "n_words=20", "tags, WordNet", 50),
    "timing": ("msrc", "n_words=20", "graph", 0),
    "regions": ("msrc", "n_words=30", "graph with labels", 70),
    "adapted": ("corel", "n_words=20 sizes=[3,6]", "adapted vocabularies", 50),
    "annotation": ("corel", "n_tags=2", "F1", 50),
    "segmentation": ("msrc", "composed=false", "mean IoU, void left out", 50),
    "kinds": ("classes", "", "mode=kind, all tagged", 60),
    "localization": ("msrc", "", "default TagLocalizer", 0.8),
}


def results():
    return json.loads(Path("reproduction/metrics.json").read_text())["results"]


@pytest.mark.parametrize("name", sorted(set(EXPERIMENTS) - {"synthetic"}))
def test_an_experiment_runs_in_its_layout(run, sets, name):
    data, settings, method, floor = CASES[name]
    words = [
        f"experiment.{word}"
        for word in ["repeats=1"] * (name not in ("adapted", "kinds")) + settings.split()
    ]
    assert method in run("reproduce", f"experiment={name}", f"data={sets / data}", *words).out
    assert (
        np.mean(
            [
                row["mean"]
                for row in results()
                if row["method"] == method and "distance" not in row["setting"]
            ]
        )
        > floor
    )
    assert method in Path("reproduction/report.html").read_text()


def test_the_synthetic_experiment_weights_the_informative_words(run):
    run("reproduce", "experiment=synthetic", "experiment.repeats=6", "experiment.sizes=[5,15]")
    means = {(row["setting"], row["method"]): row["mean"] for row in results()}
    assert means["15 a class", "the paper's method"] > means["15 a class", "equal weights"] + 3
    assert list(
        np.argsort([-means["share of the weight", f"word {word}"] for word in range(1, 9)])[:2]
    ) == [0, 1]
