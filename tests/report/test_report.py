import base64
import html
import re
from xml.etree import ElementTree

from codebooklearn.report import plots
from codebooklearn.report.page import Picture, Section, Table, render

LABELS = ['<b>&"x', "$5 or $^_{", "猫"]


def test_labels_stay_text_in_the_page_and_nothing_is_fetched():
    picture = Picture.of_plot(plots.bars({"a": 1}, "s"), LABELS[0])
    page = render(
        LABELS[0],
        [
            Section(
                LABELS[0],
                LABELS[0],
                [LABELS[:2]],
                [Table(LABELS, [LABELS])],
                [picture],
                code=LABELS[0],
            )
        ],
    )
    assert "<b>" not in page
    assert html.unescape(page).count(LABELS[0]) == 11
    assert all(
        address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page)
    )


def test_labels_stay_text_in_the_plots():
    for figure in (
        plots.confusion(LABELS, LABELS[::-1]),
        plots.word_usage([[1], [2], [3]], ["7"], LABELS),
        plots.curves(dict.fromkeys(LABELS, ([1, 2], [1, 2])), "x", "y"),
        plots.bars(dict.fromkeys(LABELS, 1), "x"),
    ):
        drawing = ElementTree.fromstring(
            base64.b64decode(Picture.of_plot(figure, "").source.partition(",")[2])
        )
        assert set(LABELS) <= set(drawing.itertext())
