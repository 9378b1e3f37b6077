"""Opening the model that a command was given."""

from typing import Any

from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import Estimator
from codebooklearn.storage.folders import load


def open_model[Model: Estimator](
    path: str, kind: type[Model] | tuple[type[Model], ...], device: str
) -> Model:
    """The model, set to go on past unreadable photos, as all commands do."""
    model: Model = expecting(kind, load(path, device), path).set_params(skip_unreadable=True)
    return model


def check_one_source(model: str | None, data: str | None) -> None:
    if bool(model) == bool(data):
        raise InputError("give either model=, an index, or data=, the photos themselves")


def expecting[Model: Estimator](
    kind: type[Model] | tuple[type[Model], ...], model: Any, path: str
) -> Model:
    if not isinstance(model, kind):
        names = " or ".join(each.__name__ for each in (kind if isinstance(kind, tuple) else [kind]))
        raise InputError(
            f"{path} holds {type(model).__name__}, and this command needs {names}: "
            "train with the matching task="
        )
    return model
