"""Nothing is lost or left behind: threads, other writers, removed photos, pickles and caches."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch

import codebooklearn as cl


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def small_search(**settings):
    return cl.ImageSearch(features=cl.KeypointSIFT(100), codebook=cl.KMeansCodebook(30), **settings)


def test_threads_add_remove_search_and_save_at_once(pictures, tmp_path):
    bags = cl.KeypointSIFT(60).transform(pictures)
    model = small_search().fit(bags[:4], ids=list("abcd"))

    def work(number):
        model.add(bags[[4 + number % 8]])
        model.add(bags[[1]], [f"brief {number}"]).remove([f"brief {number}"])
        if number % 4 == 0:
            cl.save(model, tmp_path)
        return model.search(bags[[0]], 1).ids

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(32))) == [[["a"]]] * 32
    assert len(set(model.index_.ids)) == model.index_.n_photos == 36
    cl.save(model, tmp_path)
    assert cl.load(tmp_path).index_.ids == model.index_.ids


def test_threads_add_to_a_bare_index():
    index = cl.InvertedIndex()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: index.add([[1, number]]), range(64)))
    assert sorted(index.ids) == list(range(64))


@pytest.mark.parametrize("history", ["loaded", "copied", "only saved"])
def test_a_save_never_undoes_another_writers_change(tmp_path, history):
    ours, folder = cl.InvertedIndex().add([[1, 0]], ["ours"]), tmp_path / "index"
    cl.save(ours, folder)
    if history != "only saved":
        ours = cl.load(folder) if history == "loaded" else deepcopy(cl.load(folder))
    cl.save(ours, tmp_path / "backup")
    with cl.editing(folder) as theirs:
        theirs.add([[0, 1]], ["theirs"])
    with pytest.raises(cl.ModelFileError, match="another program"):
        cl.save(ours, folder)
    assert cl.load(folder).ids == ["ours", "theirs"]
    cl.save(cl.load(tmp_path / "backup"), folder)  # restoring a backup is meant to undo it
    assert cl.load(folder).ids == ["ours"]


def test_models_that_were_trained_apart_can_take_turns_in_a_folder(tmp_path):
    first, second = (cl.InvertedIndex().add([[1]], [name]) for name in "ab")
    for model in (first, second, first):
        cl.save(model, tmp_path)
    assert cl.load(tmp_path).ids == ["a"]


def test_a_removed_photo_is_gone_from_files_pickles_and_the_cache(photos, tmp_path):
    model = small_search(cache=tmp_path / "cache").fit(photos[:5]).add(photos[5:6])
    model.learn_object("thing", map(str, photos[:3]))
    cl.save(model, tmp_path / "model")
    frames = [bag.frames.numpy().tobytes() for bag in model.features_.transform(photos[:6])]
    traces = [photos[1].name.encode(), frames[1][:64], photos[5].name.encode(), frames[5][:64]]
    assert all(trace in contents(tmp_path) for trace in traces)

    before = model.remove([photos[1], photos[5]]).search(photos[6:8])
    pickled = pickle.dumps(model)
    cl.save(model, tmp_path / "model")
    assert not any(trace in contents(tmp_path) + pickled for trace in traces)
    assert frames[2] in contents(tmp_path / "model")
    after = cl.load(tmp_path / "model").search(photos[6:8])
    assert (after.ids, after.scores, after.inliers) == (before.ids, before.scores, before.inliers)


def test_a_saved_classifier_holds_no_paths(photos, tmp_path):
    secret = tmp_path / "secret"
    cl.save(
        cl.KMeansCodebook(5).fit(cl.ImageClassifier.default_features.transform(photos[:2])), secret
    )
    model = cl.ImageClassifier(codebook=secret, cache=secret / "cache", skip_unreadable=True)
    cl.save(model.fit([*photos[:2], secret / "lost.jpg"], list("aba")), tmp_path / "model")
    assert b"secret" not in contents(tmp_path / "model")
    shutil.rmtree(secret)
    assert cl.load(tmp_path / "model").fit(photos[:2], list("ab")).codebook_.n_words_ == 5


def test_saving_deletes_only_our_own_files(tmp_path):
    theirs = [tmp_path / f"{'a' * 32}.{suffix}" for suffix in ("safetensors", "partial")]
    for path in theirs:
        path.write_text("the user's")
    for _ in range(2):
        cl.save(cl.IdfWeights().fit([[1, 0]]), tmp_path)
    assert all(path.exists() for path in theirs)
    assert len(list(tmp_path.glob("*.safetensors"))) == 2


def test_refitting_a_given_codebook_changes_no_model(bags, scenes):
    book, labels = cl.KMeansCodebook(30).fit(bags), [scene.label for scene in scenes]
    classifier = cl.ImageClassifier(codebook=book, weights="equal").fit(bags, labels)
    index = cl.InvertedIndex(book).add(bags[:5])
    before = classifier.classify(bags).scores, index.search(bags[:5])
    book.set_params(random_state=1).fit(bags[:3])
    assert np.array_equal(classifier.classify(bags).scores, before[0])
    assert index.search(bags[:5]) == before[1]


def test_bags_on_disk_pickle_with_their_descriptors(photos, tmp_path):
    bags = cl.DenseSIFT((16,)).transform(photos[:3], cache=tmp_path / "cache")
    pickled, expected = pickle.dumps(bags), bags.descriptors
    shutil.rmtree(tmp_path / "cache")
    assert np.array_equal(pickle.loads(pickled).descriptors, expected)


def test_the_cache_serves_new_photos_too(photos, tmp_path):
    model = cl.ImageClassifier(codebook=cl.KMeansCodebook(5), cache=tmp_path)
    model.fit(photos[:2], list("ab")).predict(photos[2:5])
    assert len(list(tmp_path.iterdir())) == 5


def test_a_local_checkpoint_keeps_its_registers_and_a_changed_one_is_noticed(photos, tmp_path):
    transformers = pytest.importorskip("transformers")

    def save_network(seed):
        config = transformers.Dinov2WithRegistersConfig(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=1, patch_size=14
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = transformers.Dinov2WithRegistersModel(config).eval()
            torch.nn.init.normal_(network.embeddings.register_tokens)
        network.save_pretrained(tmp_path / "network")
        return network

    def describe(extractor):
        return extractor.transform(photos[:1], cache=tmp_path / "cache").descriptors

    features = cl.DINOv2(str(tmp_path / "network"), max_side=56)
    for seed in (0, 1):
        whole = cl.ModuleFeatures(save_network(seed), stride=14, max_side=56)
        assert np.allclose(describe(features), describe(whole), atol=1e-5)
    model = cl.ImageClassifier(features=features, codebook=cl.KMeansCodebook(2))
    cl.save(model.fit(photos[:2], list("ab")), tmp_path / "model")
    save_network(2)
    with pytest.raises(cl.InputError, match="no longer holds the network"):
        cl.load(tmp_path / "model").predict(photos[:1])
