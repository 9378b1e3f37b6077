"""The default classifier, its probabilities, "none of these", explanations, and adding photos."""

import numpy as np
import pytest
import torch

import codebooklearn as cl


@pytest.fixture(scope="module")
def labels(scenes):
    return np.array([scene.label for scene in scenes])


@pytest.fixture(scope="module")
def model(scenes, labels):
    return cl.ImageClassifier().fit([scene.pixels for scene in scenes[:30]], labels[:30])


@pytest.mark.parametrize(
    ("settings", "encoder"),
    [
        ({}, cl.FisherVectors),
        ({"codebook": cl.GaussianMixtureCodebook(4), "weights": "learnt"}, cl.FisherVectors),
        ({"encoder": "vlad", "classifier": "knn"}, cl.VLAD),
        ({"codebook": "graph"}, cl.BagOfWords),
        ({"levels": 1}, cl.BagOfWords),
        ({"n_assignments": 1}, cl.BagOfWords),
        ({"power": 0.5}, cl.BagOfWords),
        ({"weights": "idf"}, cl.BagOfWords),
        ({"weights": cl.CodewordWeights(sampling="random")}, cl.BagOfWords),
        ({"classifier": "paper"}, cl.BagOfWords),
    ],
)
def test_the_settings_imply_the_encoder(bags, labels, settings, encoder):
    few = cl.Bags([bag.where(slice(0, None, 9)) for bag in bags[:6]])
    assert type(cl.ImageClassifier(**settings).fit(few, labels[:6]).encoder_) is encoder


def test_fisher_vectors_refuse_a_hard_codebook():
    with pytest.raises(cl.InputError, match="codebook=mixture, or encoder=vlad"):
        cl.ImageClassifier(encoder="fisher", codebook="kmeans").fit(["a.jpg"] * 2, list("ab"))


@pytest.mark.parametrize(
    "encoder", [cl.FisherVectors(cl.GaussianMixtureCodebook(40)), cl.VLAD(cl.KMeansCodebook(40))]
)
@pytest.mark.parametrize("rule", ["ridge", "knn"])
def test_learnt_weights_prune_every_encoding(bags, labels, encoder, rule, device, tmp_path):
    weights = cl.CodewordWeights(prune=True, c=1e3, n_triplets=300)
    model = cl.ImageClassifier(encoder=encoder, weights=weights, classifier=rule, device=device)
    cl.save(model.fit(bags[:18], labels[:18]), tmp_path)
    share_kept = np.mean(model.weights_.weights_ > 0)
    assert model.classifier_.n_features_in_ == round(share_kept * model.weights_.n_features_in_)
    assert share_kept < 1
    assert cl.load(tmp_path, "cpu").score(bags[30:], labels[30:]) > 0.85


def test_the_default_labels_new_photos_and_is_small(model, scenes, labels, tmp_path):
    answers = model.classify([scene.pixels for scene in scenes[29:]])
    assert np.mean(answers.labels == labels[29:]) > 0.9
    assert answers.is_known.mean() > 0.7
    assert answers.is_copy.tolist() == [True] + [False] * 18
    assert np.array_equal(model.classes_[answers.probabilities.argmax(1)], answers.labels)
    assert answers.probabilities.sum(1) == pytest.approx(1)
    cl.save(model, tmp_path)
    as_floats = 30 * 4 * model.classifier_.n_features_in_
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 0.45 * as_floats


def test_blank_noisy_and_unrelated_photos_are_none_of_these(model, rng, pictures):
    odd = [
        np.zeros((200, 300)),
        np.full((50, 50, 3), (200, 30, 90), np.uint8),
        rng.integers(256, size=(900, 700, 3), dtype=np.uint8),
        rng.normal(128, 9, (192, 256)),
        np.zeros((1, 1)),
    ]
    assert not model.classify([*odd, *pictures]).is_known.any()
    assert model.set_params(known_share=1).classify([*odd, pictures[0]]).is_known.tolist() == [
        False
    ] * 5 + [True]
    model.set_params(known_share=0.9)


def test_probabilities_and_the_threshold_hold_for_new_photos(rng):
    """Each photo is one noisy descriptor of its class, of which a tenth are never shown."""
    centres = rng.normal(size=(11, 30))

    def drawn(labels):
        points = centres[labels] + rng.normal(0, 1.6, (len(labels), 30))
        return cl.Bags.from_arrays(points[:, None])

    training, truth = np.arange(400) % 10, np.arange(2000) % 10
    encoder = cl.VLAD(cl.Codebook().set_words(np.zeros((1, 30))), power=1)
    model = cl.ImageClassifier(encoder=encoder).fit(drawn(training), training)
    answers = model.classify(drawn(truth))
    confidence, is_right = answers.probabilities.max(1), answers.labels == truth
    assert is_right.mean() < 0.95
    for chosen in (confidence < 0.8, confidence >= 0.8):
        assert confidence[chosen].mean() == pytest.approx(is_right[chosen].mean(), abs=0.06)
    assert answers.is_known.mean() == pytest.approx(0.9, abs=0.04)
    assert model.classify(drawn(np.full(300, 10))).is_known.mean() < 0.75


def test_the_regions_that_speak_for_a_class_are_on_its_object(model, scenes):
    for scene in scenes[30:33]:
        evidence, mask = model.explain(scene.pixels, scene.label.upper()), scene.masks[scene.label]
        assert evidence[mask].mean() > 2 * evidence[~mask].mean()


@pytest.mark.parametrize(
    "settings", [{}, {"levels": 0}, {"classifier": "knn", "weights": "learnt"}]
)
def test_add_takes_a_new_class_and_more_examples(bags, labels, settings, tmp_path):
    first = np.flatnonzero(labels[:18] != "rocket")
    later = np.setdiff1d(np.arange(30), first)
    book = cl.KMeansCodebook(60) if "levels" in settings else cl.GaussianMixtureCodebook(40)
    cl.save(cl.ImageClassifier(codebook=book, **settings).fit(bags[first], labels[first]), tmp_path)
    model = cl.load(tmp_path).add(bags[later], np.char.replace(labels[later], "cat", "Cat"))
    assert (model.classes_.tolist(), model.class_sizes_.tolist()) == (
        ["cat", "cup", "rocket"],
        [10] * 3,
    )
    assert model.score(bags[30:], labels[30:]) > 0.8
    assert model.predict_proba(bags[:2]).shape == (2, 3)
    with pytest.raises(cl.InputError, match="labels of that type"):
        model.add(bags[:1], [7])


def test_adding_gives_what_fitting_on_all_would(bags, labels):
    settings = {
        "codebook": cl.GaussianMixtureCodebook(40).fit(bags),
        "weights": "equal",
        "classifier": "ridge",
    }
    whole = cl.ImageClassifier(**settings).fit(bags[:30], labels[:30])
    grown = (
        cl.ImageClassifier(**settings).fit(bags[:15], labels[:15]).add(bags[15:30], labels[15:30])
    )
    np.testing.assert_allclose(
        grown.classify(bags[30:]).scores, whole.classify(bags[30:]).scores, atol=0.03
    )


def test_vectors_past_the_budget_wait_on_disk_and_landmarks_stand_in(bags, labels, monkeypatch):
    def fitted():
        rule = cl.IntersectionRidge(n_landmarks=20)
        model = cl.ImageClassifier(
            codebook=cl.GaussianMixtureCodebook(), weights="equal", classifier=rule
        )
        return model.fit(many, np.tile(labels, 2))

    many = cl.Bags([bag.where(slice(start, None, 4)) for start in (0, 1) for bag in bags])
    expected = fitted().classify(bags[:9]).scores
    monkeypatch.setenv("CODEBOOKLEARN_CHUNK_MB", "1")
    np.testing.assert_allclose((model := fitted()).classify(bags[:9]).scores, expected, atol=2e-3)
    assert len(model.classifier_.references_) == 20
    with pytest.warns(UserWarning, match="kept only 20 of its 96"):
        model.add(bags[:1], labels[:1])


BACKBONES = {
    "ViT": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
        "image_size": 32,
        "patch_size": 8,
    },
    "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}


@pytest.mark.parametrize("kind", BACKBONES)
def test_any_backbone_serves_with_its_own_normalisation_and_true_positions(kind, tmp_path, scenes):
    transformers = pytest.importorskip("transformers")
    network = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(**BACKBONES[kind])
    )
    network.eval().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0, 0, 0], "image_std": [2, 2, 2]}'
    )
    pixels, features = scenes[0].pixels[:48, :64], cl.DINOv2(str(tmp_path), max_side=64)
    bag = features.transform([pixels])[0]
    assert bag.positions[[0, -1]].tolist() == [[4, 4], [60, 44]]

    options = {"interpolate_pos_encoding": True} if kind == "ViT" else {}
    batch = torch.tensor(pixels).permute(2, 0, 1)[None] / 510
    state = network(batch, **options).last_hidden_state[0].detach()
    whole = torch.cat([state[0], state[1:].mean(0)]) if kind == "ViT" else state.mean((1, 2))
    torch.testing.assert_close(bag.global_descriptor, whole, atol=1e-4, rtol=1e-3)
    model = cl.ImageClassifier(features=features, cache=tmp_path / "cache")
    model.fit([scene.pixels for scene in scenes[:2]], list("ab"))
    assert (type(model.encoder_), model.encoder_.n_global_dims_) == (cl.VLAD, len(whole))
