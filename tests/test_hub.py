"""Downloads, against a hub on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests import gguf_files
from tests.conftest import refusal, works
from tests.mock_hub import MockHub
from tools.engine import GANDER, gander_json
from tools.seeded import FIXTURE

NAME = "org/model"
SHARD = "model.safetensors-00001-of-00001.safetensors"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub(FIXTURE)
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
    yield server
    server.stop()


def test_a_model_is_downloaded_once_into_the_standard_cache(hub, tmp_path):
    assert works(NAME)
    cached = tmp_path / "home" / "hub" / "models--org--model"
    assert (cached / "refs" / "main").read_text() == hub.commit
    link = cached / "snapshots" / hub.commit / SHARD
    assert link.resolve().parent == cached / "blobs"
    assert link.read_bytes() == hub.files[SHARD]
    hub.requests.clear()
    assert works(NAME)
    assert not hub.requests


def test_a_renamed_repository_of_one_file_works(hub):
    hub.files["model.safetensors"] = hub.files.pop(SHARD)
    del hub.files["model.safetensors.index.json"]
    assert works("old/name")


def test_info_and_tokenize_fetch_no_weights(hub):
    assert gander_json("info", NAME)["model"]["architecture"] == "qwen3_5"
    assert gander_json("tokenize", NAME, stdin=b"Hello")["tokens"]
    assert not hub.large_downloads()


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_download_goes_on(hub, resumes):
    hub.allowance, hub.resumes = 1_000_000, resumes
    assert "again to resume" in refusal("run", NAME, "Hi")
    assert "offline" in refusal("run", NAME, "Hi", env={"HF_HUB_OFFLINE": 1})
    hub.allowance = 10_000_000
    assert works(NAME)
    if resumes:
        assert hub.allowance == 10_000_000 - (len(hub.files[SHARD]) - 1_000_000)


@pytest.mark.parametrize("name", [SHARD, "tokenizer.json"])
def test_a_wrong_checksum_is_never_kept(hub, name):
    hub.served[name] = hub.files[name][:-1] + b"?"
    assert "wrong checksum" in refusal("pull", NAME)
    hub.served.clear()
    assert works(NAME)


def test_two_processes_share_one_download(hub):
    processes = [subprocess.Popen([GANDER, "pull", NAME], stdout=subprocess.PIPE) for _ in range(4)]
    [folder] = {process.communicate()[0].decode().strip() for process in processes}
    assert (Path(folder) / SHARD).read_bytes() == hub.files[SHARD]
    assert len(hub.large_downloads()) == 1


def test_the_token_goes_to_the_hub_alone(hub, tmp_path):
    hub.token = "hf_secret"
    assert "gated; accept its terms" in refusal("run", NAME, "Hi")
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home" / "token").write_bytes(b"hf_secret\r\n")
    assert works(NAME)
    assert [headers["Authorization"] for headers in hub.large_downloads()] == [None]


def test_pull_updates_but_a_failed_update_loses_nothing(hub):
    assert works(NAME)
    hub.commit, hub.allowance = "b" * 40, 5
    hub.files[SHARD] = hub.files[SHARD][:-1] + b"\x3c"
    assert "stopped" in refusal("pull", NAME)
    assert works(NAME)
    hub.allowance = 1 << 30
    assert gander_json("pull", NAME)["folder"].endswith(hub.commit)
    assert works(NAME, env={"HF_HUB_OFFLINE": 1})


def test_a_cache_filled_by_another_program_works_with_no_network(hub, tmp_path):
    cached = tmp_path / "cache" / "models--org--model"
    (cached / "refs").mkdir(parents=True)
    (cached / "refs" / "main").write_text(hub.commit)
    (cached / "snapshots").mkdir()
    (cached / "snapshots" / hub.commit).symlink_to(FIXTURE)
    hub.stop()
    assert works(NAME, env={"HF_HUB_CACHE": tmp_path / "cache"})


def test_memory_and_disk_are_checked_before_the_download(hub):
    hub.claimed_size = 1 << 55
    assert "of disk space" in refusal("run", NAME, "Hi")
    config = json.loads(hub.files["config.json"])
    config["text_config"] |= {"hidden_size": 1 << 18, "vocab_size": 1 << 22}
    hub.commit, hub.files["config.json"] = "b" * 40, json.dumps(config).encode()
    assert "of memory" in refusal("pull", NAME)
    assert not hub.large_downloads()


def test_each_refusal_names_its_cause(hub):
    assert "not found as a folder or on the hub" in refusal("run", "no/such", "Hi")
    unwritable = {"HF_HOME": FIXTURE / "config.json"}
    assert "set HF_HOME to a writable" in refusal("pull", NAME, env=unwritable)
    hub.etag = "../../escape"
    assert "no commit or checksum" in refusal("pull", NAME)
    for hub.failure, complaint in (403, "refused access"), (503, "HTTP 503"):
        assert complaint in refusal("run", NAME, "Hi")
    hub.stop()
    assert "check the network" in refusal("run", NAME, "Hi")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A repository of GGUF files. Its Q8_0 is split, and its headers take two requests."""
    folder = tmp_path_factory.mktemp("published")
    (folder / "Q8_0").mkdir()
    file = gguf_files.language_model(FIXTURE)
    file.keys["general.description"] = "long " * 60_000
    file.write(folder / "tiny-Q4_K_M.gguf")
    file.write(folder / "Q8_0" / "tiny-Q8_0.gguf", split_max_tensors=40)
    gguf_files.mmproj(FIXTURE).write(folder / "mmproj-F16.gguf")
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.gguf")}
    return files | {"tiny-UD-Q4_K_M.gguf": b"GGUF", "../outside-Q2_K.gguf": b"GGUF"}


def cached_ggufs(tmp_path):
    return sorted(path.name for path in tmp_path.glob("home/hub/*/snapshots/**/*.gguf"))


def test_a_gguf_comes_with_its_parts_and_tower_and_then_needs_no_network(hub, published, tmp_path):
    hub.files = dict(published)
    assert works(f"{NAME}:q8_0")
    parts = [f"tiny-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    assert cached_ggufs(tmp_path) == ["mmproj-F16.gguf", *parts]
    hub.requests.clear()
    assert works(f"{NAME}:q8_0")
    assert not hub.requests
    offline = {"HF_HUB_OFFLINE": 1, "GANDER_CACHE": tmp_path / "empty"}
    assert works(f"{NAME}:Q8_0", env=offline)
    assert "offline" in refusal("run", f"{NAME}:Q4_K_M", "Hi", env=offline)


@pytest.mark.parametrize("resumes", [True, False])
def test_info_and_tokenize_fetch_only_a_ggufs_header(hub, published, tmp_path, resumes):
    hub.files, hub.resumes = dict(published), resumes
    assert gander_json("info", NAME)["model"] == gander_json("info", FIXTURE)["model"]
    assert not resumes or (1 << 60) - hub.allowance < len(published["tiny-Q4_K_M.gguf"]) / 2
    assert gander_json("tokenize", NAME, stdin=b"Hello")["tokens"]
    assert not cached_ggufs(tmp_path)


def test_a_gguf_is_chosen_or_the_choices_are_listed(hub, published):
    assert "has no GGUF model" in refusal("info", f"{NAME}:Q4_K_M")
    name, hub.commit = f"{NAME}-GGUF", "b" * 40
    hub.files = published | {"config.json": b"{}"}
    assert gander_json("pull", name)["folder"].endswith("/tiny-Q4_K_M.gguf")
    assert refusal("info", f"{name}:Q2_K").endswith("one of Q4_K_M, Q8_0, UD-Q4_K_M")
    hub.commit = "c" * 40
    hub.files = {file.replace("Q4", "Q5"): data for file, data in published.items()}
    assert refusal("pull", name).endswith("one of Q5_K_M, Q8_0, UD-Q5_K_M")
