"""The entry point. It imports nothing heavy, so that help comes at once."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from typing import Any, TextIO, cast

from codebooklearn import __version__
from codebooklearn.cli.errors import fail
from codebooklearn.cli.help import COMMANDS, overview
from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError


class _Output:
    """Standard output that outlasts its reader, so that `train | head` still saves the model."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(BrokenPipeError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def run() -> int:
    """`main` as a whole program."""
    # Imports make a million lasting objects, which the garbage collector would search again and
    # again. It is turned back on once they are done.
    gc.disable()
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text
    try:
        if name in ("-h", "--help", "help", "--version"):
            print(__version__ if name == "--version" else overview())
        elif {"-h", "--help"} & set(overrides):
            _print_help(check_choice("command", name, COMMANDS), overrides)
        else:
            _run(check_choice("command", name, COMMANDS), overrides)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        return fail(error)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _print_help(name: str, words: list[str]) -> None:
    print(COMMANDS[name].usage, flush=True)
    if name == "train":  # the stages are listed last, because importing them takes a moment
        from codebooklearn.cli.stage_help import list_stages

        named = (word.removeprefix("plugins=") for word in words if word.startswith("plugins="))
        print(list_stages(next(named, None)))


def _run(name: str, overrides: list[str]) -> None:
    from codebooklearn.cli.launch import launch
    from codebooklearn.core.distributed import together

    command = getattr(import_module(f"codebooklearn.cli.{COMMANDS[name].module}"), name)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(cast(TextIO, _Output(sys.stdout))))
        if stack.enter_context(together()) > 0:  # the first process speaks for all
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: print("warning:", message, file=sys.stderr)
        launch(command, overrides)
