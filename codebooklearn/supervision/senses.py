"""Which WordNet sense a photo's tag means.

WordNet lists senses by their frequency in prose, where a tiger is a person and a plant a factory.
Here each sense is scored on how common it is, how likely to be photographed, and how much it has
in common with the other tags. Scores are on the scale of log odds.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from codebooklearn.core.errors import InputError
from codebooklearn.data.labels import as_known
from codebooklearn.supervision.nouns import Sense, senses_of, singulars

Scores = dict[Sense, float]

# How readily a camera sees each of WordNet's topics. The rest are abstract, and score 0.
VISIBILITY = {
    "plant": 4.0,
    "animal": 3.5,
    "food": 3.5,
    "object": 3.0,
    "artifact": 2.5,
    "location": 2.5,
    "person": 2.0,
    "substance": 2.0,
    "phenomenon": 2.0,
    "body": 1.5,
    "event": 1.5,
    "group": 1.5,
    "shape": 1.0,
    "time": 1.0,
}
# The next four weights multiply logarithms. This one is for the count of this word in this sense.
WORD_FREQUENCY = 0.6
# This weight is for the count of all words in this sense.
SENSE_FREQUENCY = 0.5
# This weight is for the number of direct hyponyms (kinds). Everyday categories have many, as there
# are many kinds of palm tree.
BREADTH = 0.5
# This weight penalises the sense's rank in WordNet's list.
LATE_LISTING = 0.9
# A bonus if the tag is the main word for the sense: a diver is more likely a person than a loon.
MAIN_WORD = 0.6
# A penalty on names, such as Stephen Crane for "crane". It has no effect if every sense is a name.
PROPER_NOUN = 3.5
# A bonus for the tag as written: "glasses" more likely means spectacles than the plural of "glass".
AS_WRITTEN = 2.5
# A bonus for each ancestor that the sense shares with all the other tags.
CONTEXT = 2.0
# Down to this depth (entity, object, whole), an ancestor is too general for sharing it to count.
GENERIC_DEPTH = 3

# A sense is doubtful if another one scores within this much of it. Senses that share an ancestor at
# this depth, such as two kinds of mammal, are too alike for the choice to matter.
DOUBT, KINDRED_DEPTH = 4.0, 9

SYNSET_NAME = re.compile(r"(.+)\.n\.(\d{1,3})")


def choose_senses(
    tags: Sequence[str], senses: Mapping[str, str] | None = None
) -> dict[str, str | None]:
    """Choose the WordNet sense (synset) that each tag most likely means in a photo.

    A sense scores higher if it is common, if it is something that can be photographed, and if it is
    related to the other tags. Case, accents and plurals are allowed for.

    Parameters
    ----------
    tags : sequence of str
        The tags. A tag may itself be a synset name, such as "crane.n.04", which fixes its sense.
    senses : mapping of str to str, default=None
        The WordNet synset (meaning) of some tags, such as ``{"crane": "crane.n.05"}``. The senses
        of the other tags are chosen automatically.

    Returns
    -------
    dict of str to str or None
        The synset name of each tag, or None for a number, a single letter or an unknown noun.

    Examples
    --------
    >>> from codebooklearn.supervision.senses import choose_senses
    >>> choose_senses(["Tigers", "polar bear", "crane", "xyzzy"], {"crane": "crane.n.04"})
    {'Tigers': 'tiger.n.02', 'polar bear': 'ice_bear.n.01', 'crane': 'crane.n.04', 'xyzzy': None}
    """
    return {tag: sense.name if sense else None for tag, sense in resolve(tags, senses).items()}


def describe_sense(name: str) -> str:
    """Look up WordNet's definition of a sense.

    Parameters
    ----------
    name : str
        The name of a noun synset, such as "tiger.n.02". An unknown name raises `InputError`.

    Returns
    -------
    str
        The definition.

    Examples
    --------
    >>> from codebooklearn.supervision.senses import describe_sense
    >>> describe_sense("crane.n.05")
    'large long-necked wading bird of marshes and plains in many parts of the world'
    """
    return _named_sense(name, tag=name).gloss


def resolve(tags: Sequence[str], senses: Mapping[str, str] | None) -> dict[str, Sense | None]:
    """Return the best sense of each distinct tag. The order of the tags does not matter."""
    scored = _add_context(_scores_alone(tags, senses))
    best = {tag: max(scores, key=scores.__getitem__) for tag, scores in scored.items()}
    return {tag: best.get(tag) for tag in tags}


def doubtful_tags(tags: Sequence[str], senses: Mapping[str, str] | None) -> set[str]:
    """Return the tags that may well mean something other than their best sense.

    The other tags cannot settle a doubt: cars make an army tank likelier, even beside an oil tank.
    """
    return {tag for tag, scores in _scores_alone(tags, senses).items() if _has_rival(scores)}


def _has_rival(scores: Scores) -> bool:
    best = max(scores, key=scores.__getitem__)
    kin = {ancestor for ancestor in best.steps_up if ancestor.max_depth >= KINDRED_DEPTH} | {best}
    return any(
        scores[best] - score < DOUBT and not kin & set(sense.steps_up)
        for sense, score in scores.items()
    )


def _scores_alone(tags: Sequence[str], senses: Mapping[str, str] | None) -> dict[str, Scores]:
    senses = {} if senses is None else senses
    _check(tags, senses)
    named = dict(zip(as_known(senses, tags), senses.values(), strict=True)) | dict(senses)
    candidates = {tag: _candidates(tag, named.get(tag)) for tag in sorted(set(tags))}
    return {tag: scores for tag, scores in candidates.items() if scores}


def _check(tags: Sequence[str], senses: Mapping[str, str]) -> None:
    if isinstance(tags, str):
        raise InputError(f"tags must be a list of strings, not one string: write [{tags!r}]")
    for tag in tags:
        if not isinstance(tag, str):
            raise InputError(f"each tag must be a string, not {tag!r}")
    if not isinstance(senses, Mapping):
        raise InputError(f"senses must map tags to synset names, not be {senses!r}")


def _candidates(tag: str, name: str | None) -> Scores:
    if name is not None:
        return {_named_sense(name, tag): 0.0}
    if SYNSET_NAME.fullmatch(tag.strip().lower()):
        return {_named_sense(tag, tag): 0.0}
    # WordNet lists "7" as a number word and "b" as a vitamin, but as tags they are only class ids.
    return _score_alone(tag) if sum(map(str.isalpha, tag)) > 1 else {}


def _named_sense(name: str, tag: str) -> Sense:
    if match := SYNSET_NAME.fullmatch(str(name).strip().lower()):
        listed, place = senses_of(match[1]), int(match[2])
        if 1 <= place <= len(listed):
            return listed[place - 1]
    word = re.sub(r"\.\w\.\d+$", "", str(tag))
    options = ", ".join(f"{sense.name} ({sense.topic})" for sense in _score_alone(word))
    remedy = f"the senses of {word!r} are {options}" if options else "give one like 'tiger.n.02'"
    raise InputError(f"WordNet has no noun synset {name!r}: {remedy}")


def _spellings(tag: str) -> list[str]:
    """List how WordNet, which has no accents and few spaces, may spell a tag, likeliest first."""
    letters = unicodedata.normalize("NFKD", tag.lower().replace("’", "'"))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    words = re.findall(r"[^\s_-]+", plain)
    return ["_".join(plain.split()), "_".join(words), "-".join(words), "".join(words)]


def _score_alone(tag: str) -> Scores:
    """Score each sense of the tag without context, in the first spelling that WordNet knows."""
    for spelling in _spellings(tag):
        scores = {sense: prior for noun in singulars(spelling) for sense, prior in _priors(noun)}
        # "Glasses" has a meaning of its own, but "cows" as cattle is only a looser "cow".
        looser = {ancestor for sense in scores for ancestor in sense.steps_up}
        for sense, prior in _priors(spelling):
            scores.setdefault(sense, prior + AS_WRITTEN * (sense not in looser))
        if scores:
            return scores
    return {}


def _priors(noun: str) -> Iterator[tuple[Sense, float]]:
    for place, sense in enumerate(senses_of(noun), start=1):
        yield sense, _prior(sense, noun, place)


def _prior(sense: Sense, noun: str, place: int) -> float:
    word = noun if noun in sense.uses else next(w for w in sense.uses if w.lower() == noun)
    return (
        VISIBILITY.get(sense.topic, 0.0)
        + WORD_FREQUENCY * math.log1p(sense.uses[word])
        + SENSE_FREQUENCY * math.log1p(sum(sense.uses.values()))
        + BREADTH * math.log1p(sense.n_kinds)
        - LATE_LISTING * math.log(place)
        + MAIN_WORD * (word == next(iter(sense.uses)))
        - PROPER_NOUN * (word != noun)
    )


def _add_context(candidates: dict[str, Scores]) -> dict[str, Scores]:
    """Raise each sense by the share of the other tags that lie under each of its ancestors."""
    beliefs = {tag: _ancestor_probabilities(scores) for tag, scores in candidates.items()}
    tags_under: Scores = defaultdict(float)
    for belief in beliefs.values():
        for ancestor, probability in belief.items():
            tags_under[ancestor] += probability

    def support(tag: str, sense: Sense) -> float:
        own = beliefs[tag]
        shared = sum(tags_under[above] - own[above] for above in sense.steps_up if above in own)
        return shared / len(candidates)

    return {
        tag: {sense: score + CONTEXT * support(tag, sense) for sense, score in scores.items()}
        for tag, scores in candidates.items()
    }


def _ancestor_probabilities(scores: Scores) -> Scores:
    """Return the probability that a tag lies under each synset that is specific enough to count."""
    total = sum(map(math.exp, scores.values()))
    probabilities: Scores = defaultdict(float)
    for sense, score in scores.items():
        probability = math.exp(score) / total
        for ancestor in sense.steps_up:
            if ancestor.max_depth > GENERIC_DEPTH:
                probabilities[ancestor] += probability
    return probabilities
