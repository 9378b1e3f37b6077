"""The entry point. It imports nothing heavy, so that help comes at once."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module

from codebooklearn import __version__
from codebooklearn.cli.help import COMMANDS, overview
from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text
    try:
        if name in ("-h", "--help", "help", "--version"):
            print(__version__ if name == "--version" else overview())
        elif {"-h", "--help"} & set(overrides):
            print(COMMANDS[check_choice("command", name, COMMANDS)].usage)
        else:
            _run(check_choice("command", name, COMMANDS), overrides)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, MemoryError) as error:
        return fail(error)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def fail(error: BaseException) -> int:
    reason = (
        "out of memory: use fewer photos or words" if isinstance(error, MemoryError) else str(error)
    )
    print("error:", " ".join(reason.splitlines()), file=sys.stderr)
    return 2


def _run(name: str, overrides: list[str]) -> None:
    with _without_collecting():
        from codebooklearn.cli.config import launch
        from codebooklearn.core.team import together

        command = getattr(import_module(f"codebooklearn.cli.{COMMANDS[name].module}"), name)
    with ExitStack() as stack:
        if stack.enter_context(together()) > 0:  # the first process speaks for all
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: print("warning:", message, file=sys.stderr)
        launch(command, overrides)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make a million lasting objects, which the collector would search again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
