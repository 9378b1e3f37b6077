"""Objects to JSON and tensors, and back. Only registered classes can be built from a file."""

import dataclasses
import inspect
import os
import re
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from safetensors import safe_open
from sklearn.frozen import FrozenEstimator

from codebooklearn.core.arrays import as_numpy
from codebooklearn.core.digests import weights_digest
from codebooklearn.core.errors import DamagedModelError, InputError, ModelFileError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.registry import Registration, registration_for, registration_of


def parameters_of(kind: type) -> list[str]:
    """The names that a class's constructor takes."""
    return list(inspect.signature(kind).parameters)


def fields_of(kind: type) -> dict[str, str]:
    """What a class and its bases declare in `saved_fields`: each name in a file, and its attribute.

    A declaration is a tuple of attributes or, once one has been renamed, a mapping of this kind.
    """
    fields: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        declared = vars(base).get("saved_fields", ())
        fields |= declared if isinstance(declared, dict) else {name: name for name in declared}
    return fields


class Writer:
    """Collects tensors in `files`. A dataclass that never changes names its own `file`."""

    def __init__(self) -> None:
        self.file = uuid.uuid4().hex
        self.files: dict[str, dict[str, Any]] = {}
        self._keys: dict[tuple[str, int], tuple[str, Any]] = {}

    def encode(self, value: Any, file: str | None = None) -> Any:
        file = file or self.file
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, os.PathLike | torch.device):
            return str(value)
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        if isinstance(value, torch.nn.Module):
            return {"module": type(value).__name__, "digest": weights_digest(value)}
        if isinstance(value, FrozenEstimator):
            return {"frozen": self.encode(value.estimator, file)}
        if isinstance(value, list):
            return [self.encode(item, file) for item in value]
        if isinstance(value, tuple | range):
            return {"tuple": self.encode(list(value), file)}
        if isinstance(value, dict):
            return {"dict": self.encode([list(pair) for pair in value.items()], file)}
        if scipy.sparse.issparse(value):
            rows = value.tocsr()
            return {"sparse": self.encode([rows.data, rows.indices, rows.indptr, rows.shape], file)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            return {"texts": self.encode(value.tolist(), file)}
        if isinstance(value, np.ndarray | torch.Tensor):
            kind = "array" if isinstance(value, np.ndarray) else "tensor"
            return {kind: [file, self._key_of(value, file)]}
        if inspect.isroutine(value):
            return {"function": _registration(value).key}
        return self._encode_object(value, file)

    def _key_of(self, array: Any, file: str) -> str:
        """Stages often share a codebook, whose tensors are then written once."""
        if (file, id(array)) not in self._keys:
            tensors = self.files.setdefault(file, {})
            tensors[key := str(len(tensors))] = np.require(as_numpy(array), requirements="C")
            self._keys[file, id(array)] = key, array  # while it is held, its id stays its own
        return self._keys[file, id(array)][0]

    def _encode_object(self, value: Any, file: str) -> Any:
        kind = type(value)
        encoded: dict[str, Any] = {"class": _registration(kind).key}
        sections = {"parameters": {name: name for name in parameters_of(kind)}}
        if dataclasses.is_dataclass(value):
            file = getattr(value, "file", file)
        else:
            sections |= _state_of(value, sections["parameters"])
        state = value._state_to_store() if isinstance(value, Estimator) else {}
        for section, names in sections.items():
            encoded[section] = {
                name: self.encode(state.get(attribute, getattr(value, attribute)), file)
                for name, attribute in names.items()
            }
        return encoded


def _registration(target: Any) -> Registration:
    if (found := registration_of(target)) is not None:
        return found
    name = target.__name__
    if not isinstance(target, type):
        raise InputError(
            f"the function {name} cannot be saved, because it is not registered: define it with "
            '`def` under @codebooklearn.register("its_name"), and import it before loading'
        )
    raise InputError(
        f"a {name} cannot be saved, because it is not registered: put "
        '@codebooklearn.register("its_name") on your class, or on a subclass of this one, and list '
        "what it learns in the class attribute saved_fields"
    )


def _state_of(estimator: Any, parameters: Collection[str]) -> dict[str, dict[str, str]]:
    """The names of what is saved besides the parameters. Nothing that was learnt is left out."""
    fields, name = fields_of(type(estimator)), type(estimator).__name__
    others = sorted(set(vars(estimator)) - set(parameters) - set(fields.values()))
    if isinstance(estimator, Estimator):
        # Ours keep only caches in private attributes, and take their device from `load`.
        others = [other for other in others if not other.startswith("_") and other != "device"]
    if learnt := [other for other in others if other.endswith("_") or other.startswith("_")]:
        raise InputError(f"{name} cannot be saved: add {learnt} to its saved_fields")

    state = {"attributes": {other: other for other in others}} if others else {}
    missing = [field for field in fields.values() if field not in vars(estimator)]
    if len(missing) == len(fields) or (missing and not _is_fitted(estimator)):
        return state
    if missing:
        raise InputError(f"{name} cannot be saved: its saved_fields name {missing}, which it lacks")
    return state | {"fields": fields}


def _is_fitted(estimator: Any) -> bool:
    return not isinstance(estimator, Estimator) or estimator.__sklearn_is_fitted__()


class Reader:
    """Maps tensor files into memory, so that opening a model reads little of it.

    Nothing goes to a GPU here. Each stage uploads what it needs, when it needs it.
    """

    def __init__(self, folder: Path, device: str, module: torch.nn.Module | None) -> None:
        self.folder, self.device, self.module = folder, device, module
        self.files: dict[str, Any] = {}
        self._tensors: dict[tuple[str, str], torch.Tensor] = {}

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"texts": items}:
                return np.array(self.decode(items))
            case {"array": [file, key]}:
                return self._tensor(file, key).numpy()
            case {"tensor": [file, key]}:
                return self._tensor(file, key)
            case {"sparse": parts}:
                *arrays, shape = self.decode(parts)
                (matrix := scipy.sparse.csr_matrix(tuple(arrays), shape)).check_format()
                return matrix
            case {"frozen": estimator}:
                return FrozenEstimator(self.decode(estimator))
            case {"module": name, "digest": digest}:
                return self._module(name, digest)
            case {"function": key}:
                return self._registered(key, is_class=False)
            case {"class": key, "parameters": parameters, **state}:
                return self._decode_object(self._registered(key, is_class=True), parameters, state)
            case dict():
                raise DamagedModelError(f"it holds an object with the keys {sorted(value)}")
        return value

    def _module(self, name: str, digest: str) -> Any:
        if self.module is None or weights_digest(self.module) != digest:
            raise ModelFileError(
                f"this model's features come from a {name}: pass the same one as module="
            )
        return self.module

    def _registered(self, key: str, is_class: bool) -> Any:
        if (found := registration_for(key)) is None:
            raise ModelFileError(
                f"{self.folder} holds a {key!r}, which is not part of codebooklearn: first import "
                "the module that registers it or, on the command line, add plugins=MODULE"
            )
        if isinstance(found.target, type) != is_class:
            raise DamagedModelError(f"it confuses a class with a function in {key!r}")
        return found.target

    def _decode_object(self, kind: type, parameters: dict[str, Any], state: Any) -> Any:
        self._check_names(kind, "parameter", parameters, parameters_of(kind))
        settings = {name: self.decode(item) for name, item in parameters.items()}
        if dataclasses.is_dataclass(kind):
            check_file_name(settings.get("file", "0" * 32))
        built = kind(**settings)
        if isinstance(built, Estimator):
            built.device = self.device
        vars(built).update(
            {name: self.decode(item) for name, item in state.get("attributes", {}).items()}
        )
        if "fields" in state:
            self._check_names(kind, "field", state["fields"], fields := fields_of(kind))
            for name, item in state["fields"].items():
                vars(built)[fields[name]] = self.decode(item)
            if isinstance(built, Estimator):
                built._check_loaded()
        return built

    def _check_names(
        self, kind: type, what: str, saved: Collection[str], own: Collection[str]
    ) -> None:
        problems = [f"lacks the {what} {name!r}" for name in own if name not in saved]
        problems += [f"has an unknown {what} {name!r}" for name in saved if name not in own]
        if problems:
            raise ModelFileError(
                f"the {kind.__name__} in {self.folder} {' and '.join(problems)}: use the version "
                "of that class that saved it, or train the model again"
            )

    def _tensor(self, file: str, key: str) -> torch.Tensor:
        if file not in self.files:
            self.files[file] = safe_open(tensor_file(self.folder, file), "pt")
        if (file, key) not in self._tensors:
            self._tensors[file, key] = self.files[file].get_tensor(key)
        return self._tensors[file, key]


def tensor_file(folder: Path, name: str) -> Path:
    return folder / f"{check_file_name(name)}.safetensors"


def check_file_name(name: str) -> str:
    """A name from the manifest must not lead out of the model's folder."""
    if not re.fullmatch("[0-9a-f]{32}", name):
        raise DamagedModelError(f"bad file name {name!r}")
    return name
