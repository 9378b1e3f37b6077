"""`demo`: train and test a classifier on composed scenes."""

import io
import shlex
from pathlib import Path

from PIL import Image

from codebooklearn.cli.options import Text
from codebooklearn.cli.runs import Run
from codebooklearn.cli.terminal import note, watching
from codebooklearn.cli.train import fit
from codebooklearn.core.devices import resolve_device
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.data.demo import compose_scenes
from codebooklearn.data.tables import write_table
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.report import tasks
from codebooklearn.report.page import Section
from codebooklearn.storage.folders import save

_TRAINING, _TESTING = 45, 45
_NOTICE = (
    "These scenes are composed by the program: a cat, a cup or a rocket, pasted on brick, grass or "
    "gravel. They show how it works, not how accurate it is on real photos."
)


def demo(*, output: Text = Text("demo"), overwrite: bool = False, device: str = "auto") -> None:
    run = Run(output, overwrite)
    metrics = {"device": str(resolve_device(device))}
    print(_NOTICE, end="\n\n")
    on_rank_zero(lambda: _write_scenes(run))
    data, test = (str(run.folder / name) for name in ("train.csv", "test.csv"))
    with watching() as seconds:
        model = ImageClassifier(device=device)
        _, results, draw = fit(model, data, test)
        on_rank_zero(lambda: save(model, run.folder / "model"))
    settings = {"data": data, "test": test, "device": device}
    run.finish(everything := metrics | results | {"seconds": seconds}, settings)
    run.report(
        "codebooklearn demo",
        lambda: [Section("About", _NOTICE), *draw(), *tasks.closing(everything, settings)],
    )
    note(f"wrote {run.folder / 'report.html'}. Next, try:")
    folder = shlex.quote(str(run.folder))
    note(f"  codebooklearn predict model={folder} data={folder}/test.csv")
    note(f"  codebooklearn train task=localize data={folder}/train.csv output={folder}/localize")
    note(f"  codebooklearn train task=search data={folder}/photos output={folder}/search")


def _write_scenes(run: Run) -> None:
    rows = []
    for number, scene in enumerate(compose_scenes(_TRAINING + _TESTING)):
        path = Path("photos", scene.label, f"scene-{number:02}.jpg")
        (run.folder / path.parent).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene.pixels).save(run.folder / path, quality=90)
        rows.append([path.as_posix(), scene.label, "; ".join(scene.tags)])
    for name, part in (("train.csv", rows[:_TRAINING]), ("test.csv", rows[_TRAINING:])):
        write_table(text := io.StringIO(), ["path", "label", "tags"], part)
        run.write(name, text.getvalue())
