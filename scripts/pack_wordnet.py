"""Rebuild the WordNet nouns that ship with the package.

    apt-get install wordnet-base
    python scripts/pack_wordnet.py

The same WordNet files and zlib give the same bytes.
"""

import argparse
import zipfile
from pathlib import Path

PACKAGED = Path(__file__).parent.parent / "codebooklearn/supervision/wordnet_data"

# WordNet's lexicographer files, in the order that numbers them. Debian leaves this list out.
NOUN_TOPICS = """Tops act animal artifact attribute body cognition communication event feeling food
    group location motive object person phenomenon plant possession process quantity relation shape
    state substance time"""
VERB_TOPICS = """body change cognition communication competition consumption contact creation
    emotion motion perception possession social stative weather"""
LEXNAMES = [
    *["adj.all", "adj.pert", "adv.all"],
    *[f"noun.{topic}" for topic in NOUN_TOPICS.split()],
    *[f"verb.{topic}" for topic in VERB_TOPICS.split()],
    "adj.ppl",
]
PART_OF_SPEECH_NUMBERS = {"noun": 1, "verb": 2, "adj": 3, "adv": 4}


def noun_files(source: Path) -> dict[str, str]:
    """Every file that nltk opens, with the other parts of speech emptied."""
    files = {name: (source / name).read_text() for name in ["data.noun", "index.noun", "noun.exc"]}
    header = [line for line in files["data.noun"].splitlines(True) if line.startswith("  ")]
    files["LICENSE"] = "".join(line.strip().partition(" ")[2] + "\n" for line in header)
    for part in ["verb", "adj", "adv"]:
        # nltk reads the version from the header.
        files[f"data.{part}"] = files[f"index.{part}"] = "".join(header)
        files[f"{part}.exc"] = ""
    counts = (source / "cntlist.rev").read_text().splitlines(True)
    files["cntlist.rev"] = "".join(line for line in counts if "%1:" in line)  # a noun's sense key
    files["index.sense"] = ""  # serves only look-ups by sense key, and would add 1.5 MB
    files["lexnames"] = "".join(
        f"{number:02}\t{name}\t{PART_OF_SPEECH_NUMBERS[name.partition('.')[0]]}\n"
        for number, name in enumerate(LEXNAMES)
    )
    return files


def pack(source: Path, output: Path) -> None:
    files = noun_files(source)
    output.mkdir(parents=True, exist_ok=True)
    (output / "LICENSE").write_text(files["LICENSE"])
    with zipfile.ZipFile(output / "wordnet.zip", "w") as archive:
        archive.mkdir("wordnet")
        for name, text in sorted(files.items()):
            # A bare ZipInfo has a fixed date, which keeps the archive reproducible.
            archive.writestr(zipfile.ZipInfo(f"wordnet/{name}"), text, zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pack WordNet 3.0's nouns for nltk.")
    parser.add_argument("--source", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--output", type=Path, default=PACKAGED)
    pack(**vars(parser.parse_args()))
