"""scikit-learn's contract."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import codebooklearn as cl

ESTIMATORS = [
    cl.KMeansCodebook(3),
    cl.VocabularyTree(4, branching=2),
    cl.GraphCodebook(4, n_layers=2),
    cl.MeanShift(),
    cl.EqualWeights(),
    cl.IdfWeights(),
    cl.CodewordWeights(c=10, n_triplets=50),
    cl.IntersectionKNN(),
    cl.IntersectionRidge(),
]


@pytest.mark.filterwarnings("ignore:.*words asked for")
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_stages_work_in_a_grid_search(bags, scenes):
    stages = make_pipeline(
        cl.BagOfWords(cl.KMeansCodebook(50), levels=0), cl.CodewordWeights(), cl.IntersectionKNN()
    )
    search = GridSearchCV(
        stages, {"intersectionknn__n_neighbors": [1, 5]}, cv=2, error_score="raise"
    )
    assert search.fit(bags, np.array([scene.label for scene in scenes])).best_score_ > 0.8
