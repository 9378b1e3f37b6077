"""Check that every public class, method and function has a complete numpydoc docstring.

Give names, such as `Bags` or `metrics`, to check only what contains them.
"""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import codebooklearn

# Besides the package's own names: what its methods return, and the modules that the manual names.
RESULTS = [
    "matching.index.Hits",
    "models.classifier.Predictions",
    "models.search.VerifiedHits",
    "localization.result.Localization",
    "weights.solve.Solution",
]
FUNCTIONS = [
    "data.datasets.read_labelled",
    "data.datasets.read_tagged",
    "supervision.senses.choose_senses",
    "supervision.senses.describe_sense",
]
MODULES = ["metrics", "report.plots"]

# The summary may share the line of the quotes, and need not be a command. An extended summary and
# "See Also" are optional, and examples are checked below.
NOT_REQUIRED = {"GL01", "GL02", "ES01", "SA01", "SS05", "EX01"}


def public_objects() -> Iterator[Any]:
    yield from (getattr(codebooklearn, name) for name in codebooklearn.__all__)
    for module, _, name in (path.rpartition(".") for path in RESULTS + FUNCTIONS):
        yield getattr(import_module(f"codebooklearn.{module}"), name)
    for module in (import_module(f"codebooklearn.{name}") for name in MODULES):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                yield function


def problems_of(target: Any) -> Iterator[tuple[str, str]]:
    path = f"{target.__module__}.{target.__name__}"
    yield from numpydoc_problems(path)
    sections = NumpyDocString(inspect.cleandoc(target.__doc__ or ""))
    is_error = inspect.isclass(target) and issubclass(target, Exception)
    is_result = path.removeprefix("codebooklearn.") in RESULTS
    if not sections["Examples"] and not is_error and not is_result:
        yield path, "has no Examples section"
    if not is_error:
        yield from missing_defaults(path, target, sections)
    if not inspect.isclass(target):
        return
    if getattr(target, "saved_fields", None) and not sections["Attributes"]:
        yield path, "has no Attributes section"
    for base in (base for base in target.__mro__ if base.__module__.startswith("codebooklearn")):
        yield from problems_of_members(base)


def problems_of_members(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        path = f"{kind.__module__}.{kind.__name__}.{name}"
        if name.startswith("_") or name.endswith("_request"):  # scikit-learn adds the latter
            continue
        if isinstance(member, property | cached_property):
            if not member.__doc__:
                yield path, "has no docstring"
        elif inspect.isroutine(member):  # a method that overrides another inherits its docstring
            method = getattr(kind, name)
            yield from numpydoc_problems(path)
            yield from missing_defaults(path, method, NumpyDocString(inspect.getdoc(method) or ""))


def numpydoc_problems(path: str) -> Iterator[tuple[str, str]]:
    errors = validate(path)["errors"]
    return ((path, f"{code} {message}") for code, message in errors if code not in NOT_REQUIRED)


def missing_defaults(path: str, target: Any, sections: Any) -> Iterator[tuple[str, str]]:
    types = {entry.name: entry.type for entry in sections["Parameters"]}
    for name, parameter in inspect.signature(target).parameters.items():
        if name in types and isinstance(parameter.default, bool | int | float | str | tuple | None):
            stated = re.search(r"default=(.*)$", types[name])
            if not stated or ast.literal_eval(stated[1]) != parameter.default:
                yield path, f"does not end the type of {name} with default={parameter.default!r}"


if __name__ == "__main__":
    found = sorted({problem for target in public_objects() for problem in problems_of(target)})
    found = [each for each in found if not sys.argv[1:] or any(n in each[0] for n in sys.argv[1:])]
    for path, problem in found:
        print(f"{path}: {problem}")
    sys.exit(bool(found))
