"""The migration from format 1, in which an object was its class's name and its attributes.

The values here are history: they say what format 1 meant, so they must not follow new defaults.
"""

import uuid
from typing import Any

from codebooklearn.core.registry import registration_for
from codebooklearn.storage.serialising import parameters_of

_KEYS = {
    "BagOfWords": "encoder/bag_of_words",
    "Catalogue": "segment_list",
    "CodewordWeights": "weights/learnt",
    "DINOv2": "features/dinov2",
    "DenseSIFT": "features/dense",
    "EqualWeights": "weights/equal",
    "GraphCodebook": "codebook/graph",
    "IdfWeights": "weights/idf",
    "ImageClassifier": "task/classify",
    "ImageSearch": "task/search",
    "IntersectionKNN": "classifier/knn",
    "IntersectionRidge": "classifier/ridge",
    "InvertedIndex": "inverted_index",
    "KMeansCodebook": "codebook/kmeans",
    "KeypointSIFT": "features/keypoints",
    "KorniaSIFT": "features/kornia",
    "MeanShift": "mean_shift",
    "ModuleFeatures": "features/module",
    "Postings": "postings",
    "Segment": "segment",
    "Signer": "hamming_embedding",
    "Space": "descriptor_transform",
    "SparseRows": "sparse_rows",
    "TagEmbedding": "tag_embedding",
    "TagLocalizer": "task/localize",
    "Vocabulary": "vocabulary",
    "VocabularyTree": "codebook/tree",
    "WeaklySupervisedCodebook": "codebook/weak",
    "Words": "vectors",
}
_BY_INTERSECTION = {"similarity": "intersection"}
_LANDMARKS = {"n_landmarks": 5000, "random_state": 0}  # the first files of format 1 lack these
_NEW_PARAMETERS: dict[str, dict[str, Any]] = {
    "CodewordWeights": _BY_INTERSECTION | _LANDMARKS,
    "DINOv2": {"batch_size": None, "precision": "float32"},
    "EqualWeights": _BY_INTERSECTION,
    "IdfWeights": _BY_INTERSECTION,
    "ImageClassifier": {"encoder": None, "letter_case": "auto", "known_share": 0.9},
    "ImageSearch": {"kinds": False, "prefer_like_views": False},
    "IntersectionKNN": _BY_INTERSECTION | _LANDMARKS,
    "IntersectionRidge": _BY_INTERSECTION,
    "ModuleFeatures": {"batch_size": 1},  # a module was promised one image at a time
    "Space": {"is_binary": False},
    "TagEmbedding": _BY_INTERSECTION,
    "TagLocalizer": {"encoder": None, "propagator": None, "letter_case": "auto", "threshold": 0.3},
    "WeaklySupervisedCodebook": {"n_steps": None},
}
_RENAMED_IN_AN_INDEX = {
    "catalogue_": "segment_list_",
    "frame_width_": "frame_columns_",
    "signer_": "hamming_",
    "vocabulary_": "codebook_digest_",
}


def to_format_2(value: Any) -> Any:
    """The `model` of a manifest, or any part of it. The tensor files stay as they are."""
    match value:
        case {"class": name, "state": state}:
            return _object(name, {key: to_format_2(item) for key, item in state.items()})
        case dict():
            return {key: to_format_2(item) for key, item in value.items()}
        case list():
            return [to_format_2(item) for item in value]
    return value


def _object(name: str, state: dict[str, Any]) -> dict[str, Any]:
    registration = registration_for(_KEYS[name])
    assert registration is not None
    if name == "Segment":
        state = _with_ids_apart(state)
    known = parameters_of(registration.target)
    parameters = {key: state.pop(key) for key in known if key in state}
    migrated = {"class": _KEYS[name], "parameters": _NEW_PARAMETERS.get(name, {}) | parameters}

    renamed = _RENAMED_IN_AN_INDEX if name == "InvertedIndex" else {"space_": "transform_"}
    if fields := {renamed.get(key, key): state[key] for key in state if key.endswith("_")}:
        added = _new_fields(name, fields)
        migrated["fields"] = added | fields
    # Whatever else a user had set on an estimator was saved too.
    return migrated | {"attributes": {key: state[key] for key in state if not key.endswith("_")}}


def _with_ids_apart(segment: dict[str, Any]) -> dict[str, Any]:
    """Move a segment's ids into an object of their own. The next save writes both to new files."""
    files = [uuid.uuid5(uuid.NAMESPACE_OID, segment["file"] + part).hex for part in ("", "ids")]
    ids = {"texts": segment.pop("ids"), "order": segment.pop("id_order"), "stamps": None}
    id_list = {"class": "id_list", "parameters": ids | {"file": files[1]}}
    return segment | {"file": files[0], "ids": id_list}


def _new_fields(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that format 2 adds. Any that move into those are taken out of `fields`."""
    if name == "BagOfWords":
        return {"n_features_in_": fields["codebook_"]["fields"]["n_features_in_"]}
    if name == "IntersectionRidge":  # the one inside a TagEmbedding has no classes
        return {"classes_": None, "labels_": None, "directions_": None}
    if name == "ImageClassifier":
        return {"calibration_": None, "class_sizes_": None, "familiarity_": None}
    if name == "ImageSearch":
        return {"kind_index_": None, "folder_": None, "saved_in_": None, "changes_": None}
    if name == "WeaklySupervisedCodebook":
        return {"validation_": None}
    if name == "TagLocalizer":  # its encoder was made afresh at each call
        settings = {"levels": 0, "n_assignments": 1, "power": 0.5, "device": "auto"}
        encoder = settings | {"codebook": None, "codebook_": fields["codebook_"]}
        tables = {"of_words": fields.pop("affinity_"), "of_zones": fields.pop("zone_affinity_")}
        return {
            "encoder_": _object("BagOfWords", encoder),
            "scorer_": {"class": "affinities", "parameters": tables},
            "tagger_": None,
            "synonyms_": None,
        }
    return {}
