"""The three models under scikit-learn's checks and inside its meta-estimators."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import codebooklearn as cl

FEATURES = cl.DenseSIFT((16,), colour=True, max_side=96)
CHECKS_WITHOUT_DATA = [
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
]
CHECKS_THAT_FIT = [
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_pipeline_consistency",
    "check_readonly_memmap_input",
]
CHECKS_OF_CLASSIFIERS = [
    "check_classifiers_classes",
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_estimators_unfitted",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_requires_y_none",
    "check_supervised_y_2d",
]


def as_images(X):
    """The checks give rows of numbers. Each becomes a picture whose stripes have those shades."""
    if isinstance(X, list) and np.ndim(X[0]) == 2:
        return X
    return [
        np.tile(np.uint8(128 + 40 * np.float64(row).clip(-3, 3)), (4, 1)) for row in np.asarray(X)
    ]


def shades(image):
    """One descriptor for the whole picture."""
    return image[:1, :, 0], [[0.5, 0.5]]


def taking_rows(kind):
    """The model, with `as_images` in front of each of its methods that the checks call."""

    def converting(method):
        return lambda self, X, *rest: method(self, as_images(X), *rest)

    called = ("predict", "predict_proba", "decision_function", "score")
    names = [name for name in called if hasattr(kind, name)]
    methods = {name: converting(getattr(kind, name)) for name in names}
    methods["fit"] = lambda self, X, y=None: kind.fit(self, as_images(X), y)
    return type(f"{kind.__name__}OfRows", (kind,), methods | {"__module__": __name__})


ImageClassifierOfRows = taking_rows(cl.ImageClassifier)
ImageSearchOfRows = taking_rows(cl.ImageSearch)
TagLocalizerOfRows = taking_rows(cl.TagLocalizer)
# The checks compare predictions as numbers, which lists of tags are not.
TagLocalizerOfRows.predict = lambda self, X: np.array([*map(len, cl.TagLocalizer.predict(self, X))])


@pytest.mark.parametrize("check", CHECKS_WITHOUT_DATA)
@pytest.mark.parametrize("kind", [cl.ImageClassifier, cl.ImageSearch, cl.TagLocalizer])
def test_the_checks_that_need_no_data(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


@pytest.mark.filterwarnings("ignore:.*words asked for")
@pytest.mark.parametrize(
    ("kind", "check"),
    [
        (kind, check)
        for kind in (ImageClassifierOfRows, ImageSearchOfRows, TagLocalizerOfRows)
        for check in CHECKS_THAT_FIT
    ]
    + [(ImageClassifierOfRows, check) for check in CHECKS_OF_CLASSIFIERS],
)
def test_the_checks_that_fit(kind, check):
    model = kind(features=shades, codebook=cl.KMeansCodebook(8))
    if kind is ImageClassifierOfRows:
        model.set_params(weights="idf", n_assignments=1)
    if kind is TagLocalizerOfRows:
        model.set_params(propagator=cl.LabelPropagator(correlation=None))
    getattr(estimator_checks, check)(kind.__name__, model)


def test_a_classifier_in_a_grid_search_and_in_calibration(photos):
    labels = [photo.parent.name for photo in photos]
    model = cl.ImageClassifier(features=FEATURES, codebook=cl.KMeansCodebook(), weights="idf")
    search = GridSearchCV(model, {"codebook__n_words": [1, 40]}, cv=2, error_score="raise")
    assert search.fit(photos, labels).best_params_ == {"codebook__n_words": 40}
    calibrated = CalibratedClassifierCV(search.best_estimator_, cv=2).fit(photos, labels)
    chances = calibrated.predict_proba(photos)
    assert np.allclose(chances.sum(1), 1)
    assert np.mean(calibrated.classes_[chances.argmax(1)] == labels) > 0.8


def test_a_localiser_in_a_grid_search(photos, scenes):
    model = cl.TagLocalizer(features=FEATURES, codebook=cl.KMeansCodebook(), encoder="bag_of_words")
    search = GridSearchCV(model, {"codebook__n_words": [1, 40]}, cv=2, error_score="raise")
    tags = [scene.tags for scene in scenes[:24]]
    assert search.fit(photos, tags).best_params_ == {"codebook__n_words": 40}


def test_a_search_in_a_grid_search(pictures):
    def finds_the_other_view(model, queries, _=None):
        return np.mean([ids == [place] for place, ids in enumerate(model.search(queries, 1).ids)])

    views = [*pictures[:6], *(picture.rotate(20) for picture in pictures[:6])]
    search = GridSearchCV(
        cl.ImageSearch(features=cl.KeypointSIFT()),
        {"features__max_keypoints": [1, 100]},
        scoring=finds_the_other_view,
        cv=2,
        error_score="raise",
    )
    assert (search.fit(views).best_params_, search.best_score_) == (
        {"features__max_keypoints": 100},
        1,
    )
