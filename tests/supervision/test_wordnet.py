import subprocess
import sys
from importlib.resources import files
from itertools import combinations

import nltk
import numpy as np
import pytest

from codebooklearn.core.errors import InputError
from codebooklearn.supervision.wordnet import choose_senses, describe_sense, wordnet_similarity


@pytest.fixture(scope="module")
def stock_wordnet():
    """nltk's own reader on the packaged zip."""
    with pytest.MonkeyPatch.context() as patch:
        folder = files("codebooklearn.supervision") / "wordnet_data"
        patch.setattr(nltk.data, "path", [str(folder)])
        patch.setattr(nltk.corpus.reader.WordNetCorpusReader, "map_wn", lambda self: None)
        with pytest.warns(UserWarning, match="multilingual"):
            reader = nltk.corpus.reader.WordNetCorpusReader(
                nltk.data.find("wordnet.zip/wordnet/"), None
            )
        yield reader


@pytest.mark.parametrize(
    ("tag", "sense"),
    [
        ("COW", "cow.n.01"),
        ("cows", "cow.n.01"),
        ("geese", "goose.n.01"),
        ("Canada geese", "honker.n.03"),
        ("wings", "wing.n.01"),
        ("glasses", "spectacles.n.01"),
        ("grass", "grass.n.01"),
        ("bus", "bus.n.01"),
        ("buses", "bus.n.01"),
        ("polar bear", "ice_bear.n.01"),
        (" Polar-Bears ", "ice_bear.n.01"),
        ("polar_bear", "ice_bear.n.01"),
        ("close up", "closeup.n.01"),
        ("café", "cafe.n.01"),
        ("Oahu", "oahu.n.01"),
        ("xyzzy", None),
        ("", None),
        ("牛", None),
    ],
)
def test_tags_are_found_however_written(tag, sense):
    assert choose_senses([tag]) == {tag: sense}


@pytest.mark.parametrize(
    ("tag", "others", "sense"),
    [
        ("tiger", "", "tiger.n.02"),
        ("tiger", "man woman", "tiger.n.02"),
        ("plant", "", "plant.n.02"),
        ("plant", "car road building sky tree", "plant.n.02"),
        ("bike", "", "bicycle.n.01"),
        ("palm", "", "palm.n.03"),
        ("palm", "finger thumb wrist", "palm.n.01"),
        ("crane", "heron", "crane.n.05"),
        ("crane", "truck", "crane.n.04"),
        ("turkey", "", "turkey.n.01"),
        ("turkey", "France Spain Greece", "turkey.n.02"),
    ],
)
def test_senses_suit_photos_and_the_other_tags(tag, others, sense):
    assert choose_senses([tag, *others.split()])[tag] == sense


def test_order_and_repeats_do_not_change_senses():
    tags = ["crane", "heron", "truck", "palm", "seal"]
    assert choose_senses(tags) == choose_senses(tags[::-1] + ["truck"] * 20)


def test_a_named_synset_wins_and_guides_the_rest():
    chosen = choose_senses(["crane", "lkw"], {"lkw": "truck.n.01", "absent": "cow.n.01"})
    assert chosen == {"crane": "crane.n.04", "lkw": "truck.n.01"}
    assert choose_senses(["tiger"], {"tiger": "tiger.n.01"}) == {"tiger": "tiger.n.01"}
    assert choose_senses(["auto.n.01"]) == {"auto.n.01": "car.n.01"}


@pytest.mark.parametrize("name", ["tiger.n.03", "tiger.n.00", "tiger.v.01", "tigre.n.01", "cat", 2])
def test_a_wrong_synset_lists_the_tags_senses(name):
    with pytest.raises(InputError, match=r"tiger.n.01 \(person\), tiger.n.02 \(animal\)$"):
        choose_senses(["tiger"], {"tiger": name})


@pytest.mark.parametrize(
    ("tags", "senses", "message"),
    [
        (["tiger.n.09"], None, "tiger.n.02"),
        (["xyzzy.n.01"], None, "no noun synset"),
        ("cow", None, "not one string"),
        (["cow", 3], None, "must be a string"),
        (["cow"], ["cow.n.01"], "must map tags"),
    ],
)
def test_bad_input_is_refused(tags, senses, message):
    with pytest.raises(InputError, match=message):
        wordnet_similarity(tags, senses)


def test_describe_sense():
    assert describe_sense("tiger.n.02").startswith("large feline of forests")
    with pytest.raises(InputError, match=r"tiger\.n\.02"):
        describe_sense("tiger")


def test_similarity_of_known_pairs():
    expected = [[1, 15 / 17, 8 / 29], [15 / 17, 1, 8 / 27], [8 / 29, 8 / 27, 1]]
    np.testing.assert_allclose(wordnet_similarity(["cow", "sheep", "car"]), expected)


def test_tags_of_one_sense_score_one_even_where_nltk_does_not(stock_wordnet):
    dog = stock_wordnet.synset("dog.n.01")
    assert dog.wup_similarity(dog) < 1
    assert (wordnet_similarity(["dog", "Dogs", "domestic dog"]) == 1).all()


def test_an_unknown_tag_is_related_only_to_itself():
    expected = [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1]]
    assert wordnet_similarity(["xyzzy", "cow", "plugh", "xyzzy"]).tolist() == expected
    assert wordnet_similarity([]).shape == (0, 0)


def test_similarity_equals_nltk(stock_wordnet):
    # Senses with several paths to the root, and their ancestors, meet all of nltk's tie rules.
    words = ["dog", "man", "car", "oahu", "wine", "water", "apple"]
    senses = [sense for word in words for sense in stock_wordnet.synsets(word, "n")[:2]]
    synsets = sorted({above for sense in senses for above in sense.common_hypernyms(sense)})
    ours = wordnet_similarity([synset.name() for synset in synsets])
    assert (ours == ours.T).all()
    n_asymmetric = 0
    for (i, a), (j, b) in combinations(enumerate(synsets), 2):
        both_orders = {a.wup_similarity(b), b.wup_similarity(a)}
        assert ours[i, j] in both_orders
        n_asymmetric += len(both_orders) - 1
    assert n_asymmetric > 0


def test_first_use_from_threads_needs_no_corpus_and_leaves_nltk_alone():
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
from codebooklearn.supervision.wordnet import wordnet_similarity
assert "nltk" not in sys.modules
import nltk
nltk.data.path.clear()
results = list(ThreadPoolExecutor(4).map(wordnet_similarity, [["cow", "sheep"]] * 4))
assert [result[0, 1] for result in results] == [15 / 17] * 4
assert nltk.data.path == []
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)
