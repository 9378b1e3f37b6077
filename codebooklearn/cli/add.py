"""`add`: more photos for a search index, or more examples for a classifier."""

from codebooklearn.cli.loading import expecting
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note, note_skipped, print_table, watching
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.outputs import REPORT, delete_report, run_folder
from codebooklearn.data.datasets import read_labelled, read_optionally_tagged
from codebooklearn.data.folders import absolute
from codebooklearn.models.classifier import ImageClassifier
from codebooklearn.models.search import ImageSearch
from codebooklearn.storage.folders import editing


def add(*, model: Text, data: Text, device: str = "auto") -> None:
    with watching(quiet=True), editing(model, device) as loaded:
        is_classifier = isinstance(loaded, ImageClassifier)
        if is_classifier:
            photos, labels = read_labelled(data, loaded.letter_case)
        else:
            expecting(ImageSearch, loaded, model)
            listed, tags = read_optionally_tagged(data)
            photos = list(map(absolute, listed))
        n_before = 0 if is_classifier else loaded.index_.n_photos
        asked, loaded.skip_unreadable = loaded.skip_unreadable, True
        loaded.add(photos, **({"labels": labels} if is_classifier else {"tags": tags}))
        loaded.skip_unreadable = asked
    note_skipped(loaded.skipped_)
    n_added = len(photos) - len(loaded.skipped_)
    if not is_classifier:
        n_photos = loaded.index_.n_photos
        if n_held := n_added - (n_photos - n_before):
            note(f"passed over {n_held:,}, which the index holds already")
        print(f"added {n_photos - n_before:,}; the index holds {n_photos:,}")
        return
    print(f"added {n_added:,}")
    print_table(
        ["class", "training photos"], zip(loaded.classes_, loaded.class_sizes_, strict=True)
    )
    if on_rank_zero(lambda: delete_report(run_folder(model))):
        note(f"deleted {run_folder(model) / REPORT}, which described the model as it was")
