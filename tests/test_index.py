"""The photo index, and searching it."""

import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest

from tests import pictures
from tests.conftest import gander, refusal
from tools.engine import GANDER, embeddings, gander_lines


@pytest.fixture
def album(checkpoint, tmp_path):
    class Album:
        model, folder, index = checkpoint("siglip"), tmp_path / "photos", tmp_path / "photos.db"
        files = tuple(pictures.draw(tmp_path / f"photos/{i}.png", seed=i) for i in range(6))

        def update(self, *options):
            """How many images were encoded, and how many were known."""
            result = gander("embed", self.model, self.folder, "--index", self.index, *options)
            assert (result.returncode, result.stdout) == (0, b""), result.stderr
            counts = re.search(rb"(\d+) encoded in .* s, (\d+) already", result.stderr)
            return tuple(map(int, counts.groups()))

        def search(self, *query):
            return {
                hit["input"]: hit["score"] for hit in gander_lines("search", self.index, *query)
            }

        def query(self, sql):
            with closing(sqlite3.connect(self.index, timeout=60)) as db, db:
                return db.execute(sql).fetchall()

    return Album()


def test_search_ranks_by_cosine(album):
    album.update()
    rows = embeddings(album.model, *album.files, "--text", "a cat")
    for query, vector in (["a", "cat"], rows[-1]), ([album.files[2]], rows[2]):
        cosines = rows[:-1] @ vector
        best = {str(album.files[i]): cosines[i] for i in np.argsort(-cosines)[:4]}
        hits = album.search(*query, "--top", 4)
        assert list(hits) == list(best)
        assert hits == pytest.approx(best, abs=2e-4)


def test_a_second_run_does_only_what_is_new(album):
    assert album.update() == (6, 0)
    moved = album.files[0].rename(album.folder / "moved.png")
    pictures.draw(album.files[1], seed=77)
    pictures.draw(album.folder / "new.png", seed=78)
    album.files[2].unlink()
    assert album.update() == (2, 4)
    assert next(iter(album.search("--image", moved))) == str(moved)
    assert len(album.search("anything")) == 7
    overwritten = pictures.draw(album.folder.parent / "old.png", seed=1)
    assert len(album.search(overwritten, "--top", 1)) == 1
    assert album.query("SELECT count(*) FROM images") == [(8,)]

    assert album.update("--prune") == (0, 6)
    assert set(album.search("anything")) == set(map(str, album.folder.iterdir()))
    assert album.query("SELECT count(*) FROM images") == [(6,)]


def test_paths_are_stored_with_their_links_resolved(album, tmp_path):
    outside = [pictures.draw(tmp_path / f"outside/{i}.png", seed=10 + i) for i in range(2)]
    (album.folder / "2 file.png").symlink_to(pictures.draw(tmp_path / "alone.png", seed=20))
    (album.folder / "3 folder").symlink_to(outside[0].parent)
    (tmp_path / "link").symlink_to(album.folder)
    album.folder = tmp_path / "link"
    assert album.update() == (9, 0)
    real = [*album.files, *outside, tmp_path / "alone.png"]
    assert set(album.query("SELECT path FROM files")) == {(str(path),) for path in real}
    before = album.index.read_bytes()
    assert album.update() == (0, 9)
    assert album.index.read_bytes() == before


@pytest.mark.sweep
def test_a_kill_loses_only_the_batch_in_flight(album):
    album.update()
    for i in range(300):
        pictures.draw(album.folder / f"more/{i}.png", 20, 20, seed=i)
    command = [GANDER, "embed", album.model, album.folder, "--index", album.index, "--isa=scalar"]
    process = subprocess.Popen(command)
    while (seen := album.query("SELECT count(*) FROM files")[0][0]) == 6:
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()
    encoded, known = album.update()
    assert seen <= known < encoded + known == 306
    assert album.query("PRAGMA integrity_check") == [("ok",)]


def test_the_model_may_move_but_not_change(album, checkpoint, tmp_path):
    album.model = shutil.copytree(album.model, tmp_path / "first")
    album.update()
    album.model = album.model.rename(tmp_path / "second")
    assert album.update("--quant", "bf16") == (0, 6)
    assert len(album.search("a cat", "--model", album.model)) == 6
    before = album.index.read_bytes()
    line = refusal("embed", checkpoint("vit"), album.folder, "--index", album.index)
    assert f"made with another model, {tmp_path / 'first'}" in line
    assert album.index.read_bytes() == before


def test_other_files_are_left_alone(album):
    assert "cannot use the index" in refusal("search", album.index, "a cat")
    assert not album.index.exists()
    before = album.files[0].read_bytes()
    line = refusal("embed", album.model, album.folder, "--index", album.files[0])
    assert "not a Gander index" in line
    assert album.files[0].read_bytes() == before
    album.update()
    album.query("PRAGMA user_version = 2")
    assert "from a newer Gander" in refusal("search", album.index, "a cat")


VERSION_1 = """
PRAGMA application_id = 1196311625;
PRAGMA user_version = 1;
CREATE TABLE model (name TEXT NOT NULL, identity TEXT NOT NULL, dimensions INTEGER NOT NULL);
CREATE TABLE images (id INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE, embedding BLOB NOT NULL);
CREATE TABLE files (path TEXT PRIMARY KEY, bytes INTEGER NOT NULL, modified_ns INTEGER NOT NULL,
                    image INTEGER NOT NULL REFERENCES images);
CREATE INDEX files_by_image ON files (image);
INSERT INTO model VALUES ('seeded siglip', '5e308441ef70e298', 72);
INSERT INTO files VALUES ('/old/photo.jpg', 1, 1, 1);
"""


def test_an_index_of_version_1_opens_whole(album):
    [stored] = embeddings(album.model, album.files[0])
    with closing(sqlite3.connect(album.index)) as db, db:
        db.executescript(VERSION_1)
        blob = np.rint(stored * 32767).astype("<i2").tobytes()
        db.execute("INSERT INTO images VALUES (1, zeroblob(32), ?)", [blob])
    assert album.update() == (6, 0)
    hits = album.search(album.files[0], "--model", album.model)
    assert hits["/old/photo.jpg"] == pytest.approx(1, abs=1e-3)
