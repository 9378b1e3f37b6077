"""Composing a command's settings with hydra.

A setting comes from the command line, or else from the file given as `config=`, or else from the
constructor's default. The YAML in conf/ holds only choices and the papers' settings.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from codebooklearn.cli.config_files import ConfigFile
from codebooklearn.cli.options import Command, Settings, as_yaml, call, keyword_defaults, text_keys
from codebooklearn.cli.plugins import import_plugins
from codebooklearn.cli.sweeps import sweep
from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError
from codebooklearn.models.choices import CONF, GROUPS, choices_in

_GROUPS = ("task", *GROUPS, "experiment")


def launch_composed(
    command: Command, texts: Settings, overrides: list[str], flags: set[str]
) -> None:
    """Run a command once or, under `--multirun`, once for each combination of values."""
    file = ConfigFile.read(texts.pop("config"), _GROUPS) if "config" in texts else ConfigFile()
    for key in (*text_keys(command), "plugins"):
        if (value := file.values.pop(key, None)) is not None:
            texts.setdefault(key, ",".join(value) if isinstance(value, list) else str(value))
    import_plugins(texts.get("plugins"))
    typed_keys = [word.partition("=")[0] for word in overrides]
    chosen = [f"{group}={name}" for group, name in file.choices.items() if group not in typed_keys]
    overrides = _set_saved_codebook_aside([*chosen, *overrides], texts)
    overrides = _with_implied_codebook(command, overrides, [*typed_keys, *file.keys()])

    name, is_sweep = _register(command, overrides), bool(flags - {"--cfg"})
    with _explaining_errors():
        _check_keys(name, overrides, file)
        first_run = [_first_value(word, is_sweep) for word in overrides]
        settings = file.applied_to(_compose(name, first_run), first_run) | texts

    def run_one(config: DictConfig, own_overrides: list[str], folder: str) -> None:
        import_plugins(texts.get("plugins"))  # a launcher may have started a new process
        call(command, file.applied_to(_plain(config), own_overrides) | texts | {"output": folder})

    if "--cfg" in flags:
        print(as_yaml(settings), end="")
    elif not is_sweep:
        call(command, settings)
    elif name == "options":
        raise InputError("--multirun is for train and reproduce: leave it out")
    else:
        with _explaining_errors():
            sweep(run_one, name, overrides, settings)


def _set_saved_codebook_aside(overrides: list[str], texts: Settings) -> list[str]:
    """`codebook=` names a stage or a saved model. A path is text, which hydra must not parse."""
    for word in overrides:
        key, _, value = word.partition("=")
        if key == "codebook" and value not in choices_in(key) and Path(value).expanduser().is_dir():
            if option := next((each for each in overrides if each.startswith("codebook.")), None):
                raise InputError(f"{word} is already trained, so leave out {option}")
            texts[key] = value
            return [other for other in overrides if other != word]
    return overrides


def _with_implied_codebook(command: Command, overrides: list[str], keys: list[str]) -> list[str]:
    """An option such as `codebook.n_words` chooses a classifier's codebook, which is else open."""
    typed = dict(word.split("=", 1) for word in overrides)
    is_open = typed.get("task", "classify") == "classify" and "codebook" not in typed
    if (
        command.__name__ != "train"
        or not is_open
        or not any(key.startswith("codebook.") for key in keys)
    ):
        return overrides
    return [f"codebook={'mixture' if typed.get('encoder') == 'fisher' else 'kmeans'}", *overrides]


def _register(command: Command, overrides: list[str]) -> str:
    """Store the command's schemas, and name its config."""
    ConfigStore.instance().store("options", keyword_defaults(command))
    if register := getattr(sys.modules[command.__module__], "register_schemas", None):
        register(dict(word.split("=", 1) for word in overrides))
    return command.__name__ if (CONF / f"{command.__name__}.yaml").exists() else "options"


def _check_keys(name: str, overrides: list[str], file: ConfigFile) -> None:
    """hydra's own errors are long and name no near miss, so keys are checked here first."""
    typed = dict(word.split("=", 1) for word in overrides if not re.match(r"\+*hydra[./]", word))
    choices = {
        group: [check_choice(group, name, choices_in(group)) for name in typed[group].split(",")][0]  # noqa: RUF015
        for group in _GROUPS
        if group in typed
    }
    # The file's options are for its own choices, even where the command line replaces those.
    of_file = {group: name for group, name in file.choices.items() if name in choices_in(group)}
    for keys, chosen in ((typed, choices), (list(file.keys()), choices | of_file)):
        if keys := [key for key in keys if key not in choices]:
            known = list(
                _keys(_compose(name, [f"{group}={each}" for group, each in chosen.items()]))
            )
            for key in keys:
                check_choice("key", key, known)


def _first_value(word: str, is_sweep: bool) -> str:
    """The override itself or, if it sweeps, that of the first run."""
    override = OverridesParser.create().parse_override(word)
    if not override.is_sweep_override():
        return word
    if not is_sweep:
        raise InputError(f"{word} gives several values: add --multirun, or write a list as [a,b]")
    return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def _compose(name: str, overrides: list[str]) -> Settings:
    with hydra.initialize_config_module("codebooklearn.conf", version_base="1.3"):
        settings: Settings = _plain(hydra.compose(name, overrides))
    return settings


def _keys(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        if key != "kind":
            yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys(value))


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        reason = re.sub(r"\s+", " ", str(error).partition("\n")[0])
        raise InputError(f"cannot apply the settings ({reason}): see --help") from error
