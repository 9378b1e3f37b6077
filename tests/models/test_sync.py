"""An index follows its folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import codebooklearn as cl
from codebooklearn.data.folders import find_images

FEATURES = cl.KeypointSIFT(80)


def picture(seed):
    noise = np.random.default_rng(seed).integers(256, size=(12, 16), dtype=np.uint8)
    return Image.fromarray(noise).resize((128, 96), Image.Resampling.BICUBIC)


def write(path, seed):
    """Bitmaps all have one size, so that only their times and contents tell them apart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(seed).save(path)
    return path


@pytest.fixture(scope="module")
def words():
    return cl.KMeansCodebook(60).fit(FEATURES.transform([picture(n) for n in range(8)]))


@pytest.fixture
def album(tmp_path):
    for number in range(5):
        write(tmp_path / "project" / "album" / f"{number}.bmp", number)
    return tmp_path / "project" / "album"


@pytest.fixture
def index(words, album):
    return cl.ImageSearch(features=FEATURES, codebook=words, kinds=False).fit(find_images(album))


@pytest.fixture
def described(monkeypatch):
    calls, describe = [], cl.KeypointSIFT._describe_one
    monkeypatch.setattr(
        cl.KeypointSIFT, "_describe_one", lambda *given: calls.append(1) or describe(*given)
    )
    return calls


def best(index, seed, **options):
    return index.search([picture(seed)], 1, **options).ids[0][0]


@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_sync_answers_as_a_fresh_index_does(seed, index, words, album, tmp_path):
    rng, queries = np.random.default_rng(seed), FEATURES.transform([*map(picture, range(14))])
    for turn in range(6):
        for step in range(3):
            files = find_images(album)
            one, other = (files[n] for n in rng.choice(len(files), 2, replace=False))
            new = album / str(rng.choice(["", "a", "a/b"])) / f"new {turn}-{step}.bmp"
            new.parent.mkdir(parents=True, exist_ok=True)
            match rng.choice(["add", "copy", "edit", "rename", "swap", "delete", "move"]):
                case "add":
                    write(new, rng.integers(14))
                case "copy":
                    shutil.copy2(one, new)
                case "edit":
                    before = one.stat()
                    os.utime(
                        write(one, rng.integers(14)), ns=(before.st_atime_ns, before.st_mtime_ns)
                    )
                case "rename":
                    one.rename(new)
                case "swap":
                    one.rename(new), other.rename(one), new.rename(other)
                case "delete" if len(files) > 4:
                    one.unlink()
                case "move":
                    album = album.rename(album.with_name(f"album {turn}-{step}"))
        index.sync(album)
        if turn % 2:
            cl.save(index, tmp_path / "index")
            index = cl.load(tmp_path / "index")
        fresh = cl.ImageSearch(features=FEATURES, codebook=words, kinds=False).fit(
            find_images(album)
        )
        assert sorted(index.index_.ids) == sorted(fresh.index_.ids)
        ours, theirs = index.search(queries, 30), fresh.search(queries, 30)
        for query in range(len(queries)):
            assert dict(zip(ours.ids[query], ours.scores[query], strict=True)) == pytest.approx(
                dict(zip(theirs.ids[query], theirs.scores[query], strict=True)), abs=1e-5
            )


def test_only_new_and_changed_photos_are_described(index, album, described):
    (album / "0.bmp").rename(album / "zero.bmp")
    (album / "1.bmp").unlink()
    (album / "2.bmp").touch()
    write(album / "3.bmp", 30), write(album / "more" / "5.bmp", 5)
    assert index.sync().changes_ == {
        "added": 1,
        "changed": 1,
        "renamed": 1,
        "removed": 1,
        "relearnt": 0,
    }
    assert len(described) == 2
    assert not any(index.sync().changes_.values())
    assert len(described) == 2
    assert [best(index, 0), best(index, 30)] == [str(album / "zero.bmp"), str(album / "3.bmp")]


def test_tags_and_taught_objects_follow_their_photos(words, album):
    paths = find_images(album)
    index = cl.ImageSearch(features=FEATURES, codebook=words).fit(paths, [["a"], ["b"], [], [], []])
    index.learn_object("thing", paths[:3], negatives=paths[3:])
    paths[0].rename(renamed := album / "renamed.bmp"), write(paths[1], 20), paths[2].unlink()
    store = index.sync().kind_index_.store_
    assert index.objects_["thing"]["examples"] == [str(renamed), str(paths[1])]
    tags = {Path(name).stem: own for name, own in zip(store.ids, store.tags, strict=True)}
    assert tags == {"renamed": ["a"], "1": ["b"], "3": [], "4": []}
    assert best(index, 0, mode="kind") == str(renamed)


@pytest.mark.parametrize("place", ["index", "album/index", "runs/today/index"])
@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_an_index_that_moves_with_its_photos_gives_their_new_paths(
    index, album, place, carry, tmp_path
):
    elsewhere = write(tmp_path / "elsewhere" / "far.bmp", 9)
    cl.save(
        index.add([elsewhere]).learn_object("thing", index.index_.ids[:2]), album.parent / place
    )
    new = Path(carry(album.parent, tmp_path / "deeper" / "moved"))
    moved = cl.load(new / place)
    assert [best(moved, 2), best(moved, 9)] == [str(new / "album/2.bmp"), str(elsewhere)]
    assert moved.objects_["thing"]["examples"][0] == str(new / "album/0.bmp")
    assert not any(moved.sync().changes_.values())


def test_an_index_that_moves_alone_keeps_its_paths(index, album, tmp_path):
    cl.save(index, album.parent / "index")
    for number in range(5):  # other photos, under the same names, beside its new place
        write(tmp_path / "other" / "album" / f"{number}.bmp", 20 + number)
    moved = cl.load(shutil.move(album.parent / "index", tmp_path / "other"))
    assert moved.index_.ids == index.index_.ids


def test_a_missing_empty_or_wrong_folder_changes_nothing(index, album, tmp_path):
    ids, other = index.index_.ids, tmp_path / "other"
    write(other / "0.bmp", 20), write(other / "shared.bmp", 1)
    with pytest.raises(cl.InputError, match="holds 1 of the 5"):
        index.sync(other)
    album.rename(tmp_path / "away")
    with pytest.raises(cl.InputError, match="not there"):
        index.sync()
    album.mkdir()
    with pytest.raises(cl.InputError, match="mounted"):
        index.sync()
    write(album / "stray.bmp", 21)
    with pytest.raises(cl.InputError, match="holds 0 of the 5"):
        index.sync()
    assert index.index_.ids == ids


def test_photos_on_an_unplugged_drive_are_kept(index, album, tmp_path):
    (album / "link").symlink_to(write(tmp_path / "drive" / "far.bmp", 9).parent)
    index.sync()
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    with pytest.warns(match="cannot be reached"):
        assert index.sync().index_.n_photos == 6


def test_sync_leaves_alone_what_is_not_of_its_folder(index, album, tmp_path):
    index.add([write(tmp_path / "other" / "7.bmp", 7), picture(8)])
    index.add([write(album / "named.bmp", 9)], ids=["mine"])
    index.add([write(album / "part" / "10.bmp", 10)])
    write(album / "part" / "11.bmp", 11), (album / "0.bmp").unlink()
    assert index.sync(album / "part").index_.n_photos == 10
    assert index.sync().changes_ == {
        "added": 0,
        "changed": 0,
        "renamed": 0,
        "removed": 1,
        "relearnt": 0,
    }


def test_relative_ids_stay_relative(words, album, monkeypatch):
    monkeypatch.chdir(album.parent)
    index = cl.ImageSearch(features=FEATURES, codebook=words, kinds=False).fit(find_images("album"))
    write(album / "5.bmp", 5)
    assert index.sync().index_.ids == [f"album/{n}.bmp" for n in range(6)]


def test_a_failed_sync_leaves_the_model_as_it_was(index, album):
    ids = index.index_.ids
    (album / "0.bmp").unlink(), (album / "1.bmp").rename(album / "one.bmp")
    (album / "broken.jpg").write_text("half a file")
    with pytest.raises(cl.UnreadableImageError):
        index.sync()
    assert index.index_.ids == ids
    assert index.set_params(skip_unreadable=True).sync().changes_["added"] == 0
    assert "broken.jpg" in index.skipped_[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_kill_at_any_write_loses_nothing(index, album, tmp_path):
    """A child is killed before each file takes its place, or is deleted, in turn."""
    cl.save(index, tmp_path / "index")
    before = index.index_.ids
    (
        (album / "0.bmp").unlink(),
        (album / "1.bmp").rename(album / "one.bmp"),
        write(album / "5.bmp", 5),
    )
    program = """
import itertools, os, pathlib, sys, codebooklearn as cl
cl.load(sys.argv[1]).sync()
for doom in itertools.count():
    if not os.fork():
        steps = itertools.count()
        sys.addaudithook(
            lambda event, _: event in ("os.rename", "os.remove") and next(steps) == doom
            and os.kill(os.getpid(), 9)
        )
        with cl.editing(sys.argv[1]) as index:
            index.sync()
        os._exit(0)
    status = os.wait()[1]
    print(sorted(cl.load(sys.argv[1]).index_.ids))
    if status != 9:
        sys.exit(status)
"""
    command = [sys.executable, "-c", program, tmp_path / "index"]
    states = subprocess.check_output(command, text=True, timeout=120).splitlines()
    after = str([*map(str, find_images(album))])
    assert (states[0], states[-1], set(states)) == (str(before), after, {str(before), after})
    assert len(states) > 4


def test_an_outgrown_vocabulary_and_its_objects_are_learnt_again(album):
    paths = find_images(album)
    index = (
        cl.ImageSearch(features=FEATURES, kinds=False).fit(paths).learn_object("thing", paths[:2])
    )
    n_words = index.codebook_.n_words_
    assert not index.add([write(album / "5.bmp", 5)]).sync().changes_["relearnt"]
    for number in range(6, 26):
        write(album / f"{number}.bmp", number)
    assert index.sync().changes_["relearnt"]
    assert index.codebook_.n_words_ >= 4 * n_words
    assert index.objects_["thing"]["words"].max() >= n_words
    assert best(index, 0, object="thing") == str(paths[0])
    assert not index.sync().changes_["relearnt"]


def test_add_passes_over_what_it_holds_and_refuses_another_photo(index, album, described):
    write(album / "5.bmp", 5)
    assert index.add(find_images(album)).index_.n_photos == 6
    assert len(described) == 1
    for same in ([picture(7)], [picture(7)], FEATURES.transform([picture(7)])):
        assert index.add(same, ["seven"]).index_.n_photos == 7
    for photos, ids in (([write(album / "0.bmp", 20)], None), ([picture(8)], ["seven"])):
        with pytest.raises(cl.InputError, match="already in the index, as another photo"):
            index.add(photos, ids)


def test_an_index_without_stamps_is_brought_up_to_date(words, album, tmp_path):
    """Version 0.1.0 kept only paths, as does an index that is fitted on descriptors."""
    paths = find_images(album)
    index = cl.ImageSearch(features=FEATURES, codebook=words, kinds=False)
    index.fit(FEATURES.transform(paths), ids=paths).learn_object("thing", paths[:2])
    assert index.add(paths).index_.n_photos == 5
    new = album.rename(tmp_path / "new")
    assert sorted(index.sync(new).index_.ids) == [*map(str, find_images(new))]
    assert index.objects_["thing"]["examples"] == [str(new / "0.bmp"), str(new / "1.bmp")]
