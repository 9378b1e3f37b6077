"""Opening the model that a command was given."""

from typing import Any, TypeVar

from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.storage.folders import load

Model = TypeVar("Model", bound=Estimator)


def open_model(path: str, kind: type[Model] | tuple[type[Model], ...], device: str) -> Model:
    """The model, set to go on past unreadable photos, as all commands do."""
    model: Model = expecting(kind, load(path, device), path).set_params(skip_unreadable=True)
    return model


def expecting(kind: type[Model] | tuple[type[Model], ...], model: Any, path: str) -> Model:
    if not isinstance(model, kind):
        names = " or ".join(each.__name__ for each in (kind if isinstance(kind, tuple) else [kind]))
        raise InputError(
            f"{path} holds {type(model).__name__}, and this command needs {names}: "
            "train with the matching task="
        )
    return model
