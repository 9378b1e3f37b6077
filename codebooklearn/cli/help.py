"""The commands, and what `--help` says of them."""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    summary: str
    usage: str


_DEVICE = "  device=auto         auto, cpu, cuda or cuda:n"
_PHOTOS = "  data=PATH           a photo, a folder of photos, or a table with a path column"
_MODEL = "  model=PATH          a run's folder, or a saved model"

COMMANDS = {
    "demo": Command(
        "demo",
        "train and test a classifier on composed scenes; needs no download",
        f"""usage: codebooklearn demo [output=demo]

  output=PATH         where the photos, the model and report.html go
  overwrite=false     replace an earlier demo there
{_DEVICE}""",
    ),
    "train": Command(
        "train",
        "learn a classifier, a search index or a tag localiser from your photos",
        f"""usage: codebooklearn train data=PATH [output=run] [key=value ...] [--multirun] [--cfg]

  data=PATH           a folder with a folder for each class, or a table of paths and labels or
                      tags; a COCO file; or, for search, any folder of photos
  output=PATH         gets model/, metrics.json, config.yaml and report.html
  test=PATH           labelled or tagged photos on which to score the model
  config=FILE         settings from a YAML file, such as an earlier run's config.yaml
  codebook=PATH       use the words of a saved model or codebook
  plugins=MODULE      import stages of your own; every command takes this
  cache=PATH          keep descriptors there for later runs
  overwrite=false     replace an earlier run in output
  report=true         write report.html
  random_state=0
{_DEVICE}

Every constructor argument is a key, such as codebook.n_words=500 or levels=2.
  --cfg               print all keys with their values, and stop
  --multirun, -m      a run for each value: codebook.n_words=500,2000

These keys choose the task and its stages:""",
    ),
    "predict": Command(
        "predict",
        "label or tag photos, as CSV on standard output",
        f"""usage: codebooklearn predict model=PATH data=PATH [top=1]

{_MODEL}
{_PHOTOS}
  top=1               how many of the likeliest labels or tags to give, with their probabilities
  known_share=0.9     the share of photos of known classes that should pass as known
  threshold=0.3       the probability from which a photo has a tag
{_DEVICE}""",
    ),
    "evaluate": Command(
        "evaluate",
        "score a classifier or a model of tags on photos whose answers are known",
        f"""usage: codebooklearn evaluate model=PATH data=PATH [output=evaluation]

{_MODEL}
  data=PATH           a folder with a folder for each class, a table of paths and labels or
                      tags, or a COCO file
  output=PATH         gets metrics.json, report.html and, for a classifier, confusion.csv
  overwrite=false     replace another run there; an earlier evaluation is always replaced
  report=true         write report.html
{_DEVICE}""",
    ),
    "search": Command(
        "search",
        "find the indexed photos that show the same thing as a photo",
        f"""usage: codebooklearn search model=PATH data=PATH [key=value ...]

{_MODEL}
{_PHOTOS}
  k=10                hits for each photo
  mode=object         object finds the very same thing, and kind finds things of the same kind
  box=[l,t,r,b]       look only for this part, in pixels
  object=NAME         use a known object's weights and examples
  format=table        table, csv or json
  report=PAGE.html    also draw each query, its hits and their matched keypoints
{_DEVICE}""",
    ),
    "duplicates": Command(
        "duplicates",
        "group the photos that are copies of one picture; deletes nothing",
        f"""usage: codebooklearn duplicates model=PATH | data=PATH [key=value ...]

  model=PATH          a search index
  data=PATH           or a folder of photos, or a table with a path column
  format=csv          csv, json or table; the best copy of each group comes first
  report=PAGE.html    also draw a contact sheet
{_DEVICE}""",
    ),
    "pairs": Command(
        "pairs",
        "list the pairs of photos that COLMAP or hloc should match",
        f"""usage: codebooklearn pairs model=PATH | data=PATH [key=value ...]

  model=PATH          a search index
  data=PATH           or a folder of photos, a COLMAP database, or an hloc feature file
  k=20                partners for each photo
  sequential=0        for video: pair each frame with this many that follow, and close loops
  images=PATH         the folder that names start from; by default the indexed one
  output=FILE         write the list there, in place of the standard output
  overwrite=false     replace that file
{_DEVICE}""",
    ),
    "sync": Command(
        "upkeep",
        "bring a search index in line with its folder",
        f"""usage: codebooklearn sync model=PATH [data=PATH]

{_MODEL}
  data=PATH           the folder's new place, or a part of it; by default the indexed folder
{_DEVICE}""",
    ),
    "teach": Command(
        "upkeep",
        "teach a search index one object, from some photos of it",
        f"""usage: codebooklearn teach model=PATH name=TEXT data=PATH

{_MODEL}
  name=TEXT           what to call the object; search takes it as object=
  data=PATH           two or more photos of it; those that the index lacks are added to it
  negatives=PATH      photos without it; by default up to 500 of the other indexed photos
{_DEVICE}""",
    ),
    "add": Command(
        "add",
        "add photos to a search index, or examples and classes to a classifier",
        f"""usage: codebooklearn add model=PATH data=PATH

{_MODEL}
{_PHOTOS};
                      for a classifier, class folders or a table with labels; an index keeps a
                      table's tags
{_DEVICE}""",
    ),
    "remove": Command(
        "upkeep",
        "remove photos from a search index",
        f"""usage: codebooklearn remove model=PATH data=PATH

{_MODEL}
  data=PATH           an id, or the path of a photo or folder, which need no longer exist""",
    ),
    "localize": Command(
        "localize",
        "draw where each tag is in photos, and print its boxes",
        f"""usage: codebooklearn localize model=PATH data=PATH [tags="cow;grass"] [output=overlays]

{_MODEL}
{_PHOTOS}
  tags=TEXT           tags to look for; by default the table's, or else those predicted
  output=PATH         gets a picture for each photo and tag
  masks=false         also write a PNG label map for each photo, and masks.json in COCO's format
  overwrite=false     replace earlier pictures there
{_DEVICE}""",
    ),
    "reproduce": Command(
        "reproduce",
        "run an experiment of the papers, and print our figures beside theirs",
        f"""usage: codebooklearn reproduce experiment=NAME [data=PATH] [key=value ...] [--cfg]

  experiment=NAME     Cai et al.: synthetic, graz, scene15, oxford, convergence
                      Cao et al.: ukbench, tagged, adapted, regions, localization, timing
                      our own: annotation, segmentation, kinds
  data=PATH           the data set, in its published layout
  config=FILE         settings from a YAML file, such as an earlier run's config.yaml
  output=PATH         gets metrics.json, config.yaml and report.html (default: reproduction)
  cache=PATH          keep descriptors there for later runs
  overwrite=false     replace an earlier run in output
{_DEVICE}

  --cfg               print all keys with their values, such as experiment.repeats, and stop""",
    ),
    "info": Command(
        "info",
        "describe a saved model",
        f"""usage: codebooklearn info model=PATH [format=table]

{_MODEL}
  format=table        table or json""",
    ),
    "doctor": Command(
        "doctor",
        "check the kernels on this machine, or the files of a saved model",
        """usage: codebooklearn doctor [model=PATH]

  model=PATH          check this model's files against their checksums, in place of the kernels""",
    ),
}


def overview() -> str:
    lines = "\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items())
    return f"""usage: codebooklearn COMMAND [key=value ...]

Visual codebooks that learn from labels.

{lines}

`codebooklearn COMMAND --help` lists a command's keys."""
