"""One self-contained page, made of sections of tables and pictures. All text is escaped."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import codebooklearn
from codebooklearn.core.outputs import MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    best: int | None = None


@dataclass(frozen=True)
class Picture:
    """`style` may hold "good" or "bad" for a coloured frame, and "double" for twice the width."""

    source: str
    caption: str = ""
    style: str = ""

    @classmethod
    def of_photo(cls, photo: Image.Image, caption: str = "", style: str = "") -> "Picture":
        buffer = io.BytesIO()
        photo.save(buffer, "JPEG", quality=85)
        return cls(_embedded(buffer, "jpeg"), caption, style)

    @classmethod
    def of_plot(cls, figure: "Figure", caption: str) -> "Picture":
        """As SVG whose text stays text, so that the browser's fonts cover any script."""
        from matplotlib import rc_context

        buffer = io.BytesIO()
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return cls(_embedded(buffer, "svg+xml"), caption)


@dataclass(frozen=True)
class Section:
    """`plots` are wide and sit side by side; each of `strips` is a row of small photos."""

    title: str
    text: str = ""
    headlines: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Picture] = ()
    strips: Sequence[Sequence[Picture]] = ()
    code: str = ""


def render(title: str, sections: Sequence[Section]) -> str:
    from jinja2 import Environment

    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(template)
    return page.render(title=title, sections=sections, mark=f"{MARK} {codebooklearn.__version__}")


def spread_over(length: int, n: int) -> NDArray[np.int64]:
    """Up to `n` evenly spaced places, to show in place of all."""
    return np.unique(np.linspace(0, length - 1, min(n, length)).astype(np.int64))


def _embedded(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
