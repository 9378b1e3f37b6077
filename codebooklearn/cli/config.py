"""Composing a command's settings with hydra.

An estimator's keys are its constructor's, so no default is written twice. The YAML holds only
choices and the papers' settings.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import codebooklearn.conf
from codebooklearn.cli.main import fail
from codebooklearn.cli.options import Command, Settings, call, keyword_defaults
from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError
from codebooklearn.core.team import team

_CONF = Path(codebooklearn.conf.__file__).parent


def launch_composed(
    command: Command, texts: Settings, overrides: list[str], flags: set[str]
) -> None:
    """Run a command once or, under `--multirun`, once for each combination of values."""
    name = _register(command, overrides)
    is_sweep = bool(flags - {"--cfg"})
    with _explaining_errors():
        _check_keys(name, overrides)
        settings = _compose(name, [_first_value(word, is_sweep) for word in overrides]) | texts
    if "--cfg" in flags:
        print(as_yaml(settings), end="")
    elif is_sweep:
        _sweep(command, name, overrides, settings.get("output"), texts)
    else:
        call(command, settings)


def as_yaml(settings: Settings) -> str:
    return str(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def store_schema(name: str, defaults: Settings) -> None:
    """Let the YAML say `/schema@_here_: name` to take these keys."""
    ConfigStore.instance().store(name, {"kind": name, **defaults}, group="schema")


def _register(command: Command, overrides: list[str]) -> str:
    """Store the command's schemas, and name its config."""
    ConfigStore.instance().store("options", keyword_defaults(command))
    if register := getattr(sys.modules[command.__module__], "register_schemas", None):
        register(dict(word.split("=", 1) for word in overrides))
    return command.__name__ if (_CONF / f"{command.__name__}.yaml").exists() else "options"


def _check_keys(name: str, overrides: list[str]) -> None:
    """hydra's own errors are long and name no near miss, so keys are checked here first."""
    pairs = [word.split("=", 1) for word in overrides if not re.match(r"\+*hydra[./]", word)]
    groups = {
        folder.name: sorted(file.stem for file in folder.glob("*.yaml"))
        for folder in _CONF.iterdir()
    }
    choices = [
        [f"{key}={check_choice(key, option, groups[key])}" for option in value.split(",")][0]  # noqa: RUF015
        for key, value in pairs
        if groups.get(key)
    ]
    known = list(_keys(_compose(name, choices)))
    for key, _ in pairs:
        if not groups.get(key):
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


def _sweep(
    command: Command, name: str, overrides: list[str], output: str | None, texts: Settings
) -> None:
    """Hand over to hydra's sweeper and launcher. Each run gets a numbered folder in the output."""
    if output is None or name == "options":
        raise InputError("--multirun is for train and reproduce: leave it out")
    if team().size > 1:
        raise InputError("--multirun does not run under torchrun: use one of hydra's launchers")
    if sys.version_info >= (3, 14):
        raise InputError(
            "hydra cannot run --multirun on Python 3.14: use 3.13, or a loop in your shell"
        )

    def job(config: DictConfig) -> None:
        print(f"\n{' '.join(HydraConfig.get().overrides.task)}", flush=True)
        try:
            call(command, _plain(config) | texts | {"output": HydraConfig.get().runtime.output_dir})
        except (InputError, OSError) as error:
            raise SystemExit(fail(error)) from None

    quiet = [
        "hydra/job_logging=disabled",
        "hydra/hydra_logging=disabled",
        "hydra.output_subdir=null",
    ]
    # Through the environment, the folder's name reaches hydra without being parsed.
    os.environ["CODEBOOKLEARN_SWEEP"] = str(Path(output).expanduser())
    sys.argv[1:] = [
        "--multirun",
        "hydra.sweep.dir=${oc.env:CODEBOOKLEARN_SWEEP}",
        *quiet,
        *overrides,
    ]
    hydra.main("pkg://codebooklearn.conf", name, version_base="1.3")(job)()
