"""Spellings of labels, and folders that are laid out as splits."""

import numpy as np
import pytest

import codebooklearn as cl
from codebooklearn.data.class_folders import split_folders
from codebooklearn.data.datasets import read_labelled, read_tagged
from codebooklearn.supervision.correlation import correlation_of
from codebooklearn.supervision.senses import choose_senses

pytestmark = pytest.mark.filterwarnings("error")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def table_of(root, column, cells):
    touch(root, *(f"{row}.jpg" for row in range(len(cells))))
    rows = [f"path,{column}", *(f"{row}.jpg,{cell}" for row, cell in enumerate(cells))]
    (root / "table.csv").write_text("\n".join(rows), encoding="utf-8")
    return root / "table.csv"


def test_spellings_merge_under_the_commonest(tmp_path):
    cells = [
        "Sea lion",
        "Sea lion",
        "sea lion",
        "Sea\u00a0lion",
        "SEA  LION",
        "Sea lion\u200b",
        "x",
    ]
    with pytest.warns(UserWarning, match="as 'Sea lion'"):
        assert read_labelled(table_of(tmp_path, "label", cells))[1] == ["Sea lion"] * 6 + ["x"]
    with pytest.warns(UserWarning, match="'Cow' as 'cow'"):
        tags = read_tagged(table_of(tmp_path, "tags", ["Cow;cow;sky", "cow"]))[1]
    assert tags == [["cow", "sky"], ["cow"]]


def test_case_that_may_be_meant_stops_and_names_the_option(tmp_path):
    letters = table_of(tmp_path / "letters", "label", ["a", "A"])
    folders = touch(tmp_path / "folders", "Polish/1.jpg", "polish/1.jpg")
    for source in [letters, folders][: len(list(folders.iterdir()))]:  # a disk may ignore case
        with pytest.raises(cl.InputError, match=r"differ only in letter case.*letter_case=keep"):
            read_labelled(source)
        assert len(set(read_labelled(source, letter_case="keep")[1])) == 2
        with pytest.warns(UserWarning, match="merged"):
            assert len(set(read_labelled(source, letter_case="merge")[1])) == 1


def test_models_merge_spellings_and_answer_to_any_of_them(bags, scenes):
    labels = [scene.label.upper() if row < 6 else scene.label for row, scene in enumerate(scenes)]
    words = cl.KMeansCodebook(20).fit(bags)
    classifier = cl.ImageClassifier(codebook=words, weights="equal", classifier="ridge")
    with pytest.warns(UserWarning, match="'CAT' as 'cat'"):
        assert classifier.fit(bags, labels).classes_.tolist() == ["cat", "cup", "rocket"]
        localizer = cl.TagLocalizer(codebook=words).fit(bags, labels)
    assert classifier.score(bags, np.array(labels)[:, None]) == 1
    assert localizer.tags_ == ["cat", "cup", "rocket"]
    assert np.array_equal(localizer.heatmap(bags[0], "Cat"), localizer.heatmap(bags[0], "cat"))
    assert len(classifier.set_params(letter_case="keep").fit(bags, labels).classes_) == 6
    numbers = np.arange(len(bags)) % 3
    assert classifier.fit(bags, numbers).score(bags, numbers.astype(str)) == 1


def test_class_ids_and_doubtful_senses_relate_no_tags():
    assert set(choose_senses(["1", "2", "10", "a", "b", "3.5"]).values()) == {None}
    names = ["cars", "dock", "grass", "ship", "tank", "tanks", "trees", "truck"]
    matrix, senses = correlation_of(names, "wordnet", None, "cpu")
    related = {(names[i], names[j]) for i, j in matrix.dense().nonzero().tolist() if i < j}
    assert {pair for pair in related if {"dock", "tank", "tanks"} & set(pair)} == {
        ("tank", "tanks")
    }
    assert ("cars", "truck") in related
    assert (senses["dock"], senses["tanks"], senses["ship"]) == (None, None, "ship.n.01")
    assert correlation_of(names, "wordnet", {"Dock": "dock.n.05"}, "cpu")[1]["dock"] == "dock.n.05"


@pytest.mark.parametrize(
    ("training", "other", "split"),
    [
        ("train", "test", "test"),
        ("Training", "Validation", "validation"),
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
    ],
)
def test_a_split_layout_gives_the_classes_beneath_it(tmp_path, training, other, split):
    touch(tmp_path, f"{training}/cat/1.jpg", f"{training}/dog/2.jpg", f"{other}/cat/3.jpg")
    assert read_labelled(tmp_path)[1] == ["cat", "dog"]
    assert split_folders(tmp_path) == {"train": tmp_path / training, split: tmp_path / other}


def test_a_class_called_train_and_unlabelled_test_photos(tmp_path):
    vehicles = touch(tmp_path / "a", "train/2024/1.jpg", "bus/2024/2.jpg")
    assert read_labelled(vehicles)[1] == ["bus", "train"]
    contest = touch(tmp_path / "b", "train/cat/1.jpg", "train/dog/1.jpg", "test/1.jpg")
    assert split_folders(contest) == {"train": contest / "train"}


def test_a_class_without_a_usable_photo_is_named(tmp_path, photos):
    touch(tmp_path, "cat/1.jpg", "dog/notes.txt", "run/metrics.json")
    with pytest.warns(UserWarning, match="dog holds no photos") as caught:
        read_labelled(tmp_path)
    assert len(caught) == 1
    model = cl.ImageClassifier(codebook=cl.KMeansCodebook(5), skip_unreadable=True)
    with pytest.warns(UserWarning, match="no photo of 'owl' can be read"):
        model.fit([*photos[:2], tmp_path / "cat/1.jpg"], ["cat", "cup", "owl"])
