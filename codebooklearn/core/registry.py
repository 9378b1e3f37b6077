"""The registry of stages, which the loader, hydra's schemas and `--help` all read."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.base import ClassifierMixin

import codebooklearn
from codebooklearn.core.errors import InputError


@dataclass(frozen=True)
class Registration:
    """A registered class or function, with the names that settings and saved models use for it."""

    target: Any
    group: str | None  # such as "features", or None for a class that is saved but never chosen
    name: str

    @property
    def key(self) -> str:
        """The name in saved models, which stays the same when the class is renamed or moved."""
        return f"{self.group}/{self.name}" if self.group else self.name

    @property
    def summary(self) -> str:
        """The first line of the docstring."""
        return inspect.cleandoc(self.target.__doc__ or "").partition("\n")[0]


_registrations: dict[str, Registration] = {}


def register[Target: Callable[..., Any]](name: str) -> Callable[[Target], Target]:
    """Make a class or function of your own savable, and selectable by name.

    Use it as a decorator. The base class decides which parameter of a model accepts the name:
    `Extractor` (features), `Codebook`, `Encoder`, `WordWeights` (weights), `LabelPropagator`
    (propagator), or scikit-learn's `ClassifierMixin` (classifier). A subclass of a registered class
    needs its own registration.

    A plain function is registered as `features`. It takes one RGB array, and returns descriptors or
    a (descriptors, positions) tuple.

    Parameters
    ----------
    name : str
        The name in settings and in saved models. It must be a Python identifier other than "auto",
        and must not belong to another stage of the same kind. Defining the same class again, as
        when a notebook's cell is rerun, replaces the earlier one.

    Returns
    -------
    callable
        A decorator that registers its argument and returns it unchanged.

    Notes
    -----
    Saving stores the registered name, the constructor's parameters, any other public attributes,
    and the learnt attributes that the class and its bases list in the class attribute
    `saved_fields`. A learnt attribute (one whose name ends in an underscore) that is not listed
    makes `save` raise an error. `saved_fields` is a tuple of attribute names or, once you have
    renamed an attribute, a dict from each name in the file to the current attribute.

    The values can be None, numbers, strings, arrays, tensors, sparse matrices, registered objects,
    and lists, tuples and dicts of those. Code is never saved, so the module that registers a stage
    must be imported before `load` is called.

    On the command line, `plugins=my_stages` imports that module, which may be installed or in the
    working folder. Separate several modules with commas. An installed package can instead declare
    an entry point in the group "codebooklearn.plugins", which every command imports. The first line
    of the stage's docstring is shown by `codebooklearn train --help`.

    Examples
    --------
    This classifier learns the mean vector of each class. Once it is registered, a model can select
    it by name and can be saved with it.

    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator, ClassifierMixin
    >>> import codebooklearn as cl
    >>> @cl.register("example_means")
    ... class NearestMean(ClassifierMixin, BaseEstimator):
    ...     '''Predicts the class with the nearest mean.'''
    ...
    ...     saved_fields = ("classes_", "means_")
    ...
    ...     def fit(self, X, y):
    ...         self.classes_ = np.unique(y)
    ...         self.means_ = np.array([X[y == label].mean(0) for label in self.classes_])
    ...         return self
    ...
    ...     def predict(self, X):
    ...         return self.classes_[np.linalg.norm(X[:, None] - self.means_, axis=2).argmin(1)]
    >>> bags = cl.Bags.from_arrays([[[0.0], [1.0]], [[8.0], [9.0]]])
    >>> model = cl.ImageClassifier(
    ...     codebook=cl.KMeansCodebook(2), levels=0, n_assignments=1, classifier="example_means"
    ... )
    >>> cl.save(model.fit(bags, ["dark", "bright"]), "own_model")
    >>> cl.load("own_model").predict(bags).tolist()
    ['dark', 'bright']
    """
    if not isinstance(name, str) or not name.isidentifier() or name == "auto":
        raise InputError(
            f'a stage needs a name of letters, digits and _, as in @register("my_stage"), '
            f"not {name!r}"
        )

    def add(target: Target) -> Target:
        if not _full_name(target).startswith("codebooklearn."):
            import_built_ins()  # so that their names are taken
        new = Registration(target, _group_of(target), name)
        # Running a notebook's cell again makes a new class of the same name, which takes over.
        old = _registrations.get(new.key, new)
        if _full_name(old.target) != _full_name(target):
            raise InputError(f"{new.key} is already {_full_name(old.target)}: choose another name")
        _registrations[new.key] = new
        return target

    return add


def registration_of(target: Any) -> Registration | None:
    """Return the registration of exactly this class or function. A subclass needs its own."""
    return next((found for found in _registrations.values() if found.target is target), None)


def registration_for(key: str) -> Registration | None:
    """Look up a registration by key. Whatever the key, only this package's modules are imported."""
    if key not in _registrations:
        import_built_ins()
    return _registrations.get(key)


def registrations_in(group: str) -> dict[str, Registration]:
    """Return the stages that can be chosen by name in this group, in alphabetical order."""
    import_built_ins()
    members = (found for found in _registrations.values() if found.group == group)
    return {
        found.name: found
        for found in sorted(members, key=lambda found: found.name)
        if getattr(found.target, "is_choice", True)
    }


def import_built_ins() -> None:
    """Import the built-in stages, which register themselves when their modules are imported."""
    for name in codebooklearn.__all__:
        getattr(codebooklearn, name)


def _group_of(target: Any) -> str | None:
    if not isinstance(target, type):
        return "features"
    usual = "classifier" if issubclass(target, ClassifierMixin) else None
    group: str | None = getattr(target, "stage_group", usual)
    return group


def _full_name(target: Any) -> str:
    return f"{target.__module__}.{target.__qualname__}"
