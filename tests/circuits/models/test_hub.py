"""Downloads, against a small imitation of the Hub on loopback."""

import json
import shutil
import threading
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import pytest
from huggingface_hub import constants

import circuits
from circuits.models.loading import hub
from circuits.models.loading.by_name import load_subject
from circuits.support.errors import Notice

COMMIT, NAME = "c" * 40, "someone/tiny"


def listed(name, body, in_full):
    stored = {"size": len(body), "sha256": sha256(body).hexdigest(), "pointerSize": 134}
    return {"rfilename": name} | ({"lfs": stored} if in_full and "safetensors" in name else {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlparse(self.path).path
        server.asked.append(path)
        if server.silent is True or (server.silent and server.silent in path):
            server.closing.wait()
            return
        if server.refusal and server.refused in path:
            status, code = server.refusal
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        files = server.files
        if "/resolve/" in path:
            body = files[path.rpartition("/")[2]]
        else:
            files = files if "/revision/" in path else files | server.on_main
            siblings = [listed(name, body, "blobs=" in self.path) for name, body in files.items()]
            body = json.dumps({"id": NAME, "sha": server.commit, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", server.commit)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *details):
        pass


@pytest.fixture
def server(tiny_folder, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {file.name: file.read_bytes() for file in tiny_folder.iterdir()}
    server.asked, server.silent, server.closing = [], False, threading.Event()
    server.commit, server.on_main, server.refusal, server.refused = COMMIT, {}, None, ""
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.mark.filterwarnings("error::circuits.support.errors.Notice")
def test_a_revision_is_asked_for_and_its_commit_recorded(server):
    server.on_main = {"model.safetensors": b"trained for longer"}
    assert load_subject(NAME, revision="step1000").revision == COMMIT
    assert f"/api/models/{NAME}/revision/step1000" in server.asked


def test_a_revision_with_the_weights_of_main_is_named_whether_cached_or_not(server, recwarn):
    for _ in range(2):
        with pytest.warns(Notice, match="step1000 of .* has the same weights as its main branch"):
            hub.locate(NAME, "step1000")
    hub.locate(NAME, "main")
    hub.locate(NAME, COMMIT)
    assert not any(each.category is Notice for each in recwarn)


def test_one_shard_that_is_mains_is_named(server):
    del server.files["model.safetensors"]
    server.files |= {"model-1.safetensors": b"first", "model-2.safetensors": b"second"}
    server.on_main = {"model-2.safetensors": b"trained for longer"}
    with pytest.warns(Notice, match="has the same model-1.safetensors as its main branch"):
        hub.locate(NAME, "step1000")


def test_a_folder_wins_over_an_alias(server, tiny_folder, tmp_path, monkeypatch):
    shutil.copytree(tiny_folder, tmp_path / "gpt2")
    monkeypatch.chdir(tmp_path)
    assert hub.locate("gpt2") == hub.Checkpoint(Path("gpt2"))
    with pytest.raises(circuits.InputError, match="not to the folder gpt2"):
        hub.locate("gpt2", "step1000")
    assert server.asked == []


@pytest.mark.parametrize("refused", ["/api/", "/resolve/"])
@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        ((404, "RevisionNotFound"), "no revision"),
        ((404, "RepoNotFound"), "no such public model"),
        ((403, "GatedRepo"), "is gated"),
        ((403, ""), "could not download"),
        ((503, ""), None),
        ((429, ""), None),
    ],
)
def test_only_a_hub_out_of_service_falls_back_to_the_cache(server, refused, refusal, reason):
    hub.locate(NAME)
    server.commit, server.refusal, server.refused = "d" * 40, refusal, refused
    if reason:
        with pytest.raises(circuits.InputError, match=reason):
            hub.locate(NAME)
    else:
        with pytest.warns(Notice, match=f"cached commit {COMMIT}"):
            assert hub.locate(NAME).revision == COMMIT


def test_a_full_disk_does_not_fall_back_to_an_older_commit(server, monkeypatch):
    def fail(*file, **options):
        raise OSError(28, "No space left on device")

    hub.locate(NAME)
    server.commit = "d" * 40
    monkeypatch.setattr(hub, "hf_hub_download", fail)
    with pytest.raises(circuits.InputError, match="No space left"):
        hub.locate(NAME)


def test_a_cached_model_costs_one_request_and_survives_a_silent_hub(server, monkeypatch):
    downloaded = hub.locate(NAME)
    server.asked.clear()
    assert hub.locate(NAME) == downloaded
    assert len(server.asked) == 1
    server.silent = True
    monkeypatch.setattr(hub, "SECONDS_IF_CACHED", 0.1)
    with pytest.warns(Notice, match=f"could not reach the Hub .* cached commit {COMMIT}"):
        assert load_subject(NAME).revision == COMMIT


def test_the_cache_is_used_until_a_newer_commit_has_come_whole(server, monkeypatch):
    monkeypatch.setattr(hub, "SECONDS_IF_CACHED", 0.5)
    hub.locate(NAME)
    server.commit, server.silent = "d" * 40, "/resolve/"  # it lists files, but sends none
    with pytest.warns(Notice, match="cached commit"):
        assert hub.locate(NAME).revision == COMMIT
    server.silent = False
    monkeypatch.setattr(hub, "SECONDS_IF_CACHED", 5)
    assert hub.locate(NAME).revision == "d" * 40
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.warns(Notice, match="cached commit"):
        assert hub.locate(NAME).revision == "d" * 40


def test_a_cached_tokenizer_is_not_taken_for_the_model(server, monkeypatch):
    hub.locate(NAME, weights=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.warns(Notice, match="cached commit"):
        assert hub.locate(NAME, weights=False).revision == COMMIT
    with pytest.raises(circuits.InputError, match="could not download"):
        hub.locate(NAME)


def test_a_silent_hub_and_no_cache_is_one_line(server, monkeypatch):
    server.silent = True
    monkeypatch.setattr(hub, "SECONDS_OTHERWISE", 0.1)
    with pytest.raises(circuits.InputError, match=f"could not download {NAME}: .*timed out"):
        hub.locate(NAME)


def test_an_interrupted_download_is_finished(server):
    weights = hub.locate(NAME).folder / "model.safetensors"
    weights.unlink()
    hub.locate(NAME)
    assert weights.read_bytes() == server.files["model.safetensors"]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "bert"}, "bidirectional"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirectional"),
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "mamba"}, "no attention heads"),
        ({"model_type": "qwen3_next"}, "linear_attention"),
        ({"model_type": "jamba"}, "has layers of the kind"),
        ({"model_type": "recurrent_gemma"}, "has layers of the kind"),
        ({"model_type": "vit"}, "no causal language model"),
    ],
)
def test_a_model_that_cannot_be_probed_is_refused_before_its_weights_come(server, config, reason):
    server.files["config.json"] = json.dumps(config).encode()
    with pytest.raises(circuits.InputError, match=reason):
        circuits.load_model(NAME)
    assert not any(path.endswith(".safetensors") for path in server.asked)


@pytest.mark.parametrize("name", ["solu-1l", "attn-only-2l", "gelu-2l", "othello-gpt"])
def test_a_toy_model_that_is_only_a_pickle_is_refused_without_a_request(server, name):
    with pytest.raises(circuits.InputError, match="only as a pickle"):
        circuits.load_model(name)
    assert server.asked == []
