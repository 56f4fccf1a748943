"""W&B never holds a result up, and leaves nothing behind."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import TINY, cli, write_yaml

from nas_mask import api
from nas_mask.jobs import tracking

wandb = pytest.importorskip("wandb")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("NETRC", *(f"WANDB_{kind}_DIR" for kind in ("DATA", "CACHE", "CONFIG"))):
        monkeypatch.setenv(name, str(tmp_path / "home" / name))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:1")


class RateLimited(BaseHTTPRequestHandler):
    """Lets a run begin, and answers every upload with 429."""

    refused = 0

    def do_POST(self):
        asked = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        project = {"name": "masks", "entity": {"name": "lab"}}
        bucket = {"id": "1", "name": "run", "displayName": "run", "project": project}
        data = {"viewer": {"id": "1", "entity": "lab"}, "upsertBucket": {"bucket": bucket}}
        is_upload = self.path != "/graphql" or b"createRunFiles" in asked
        RateLimited.refused += is_upload
        self.send_response(429 if is_upload else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *arguments):
        pass


@pytest.mark.usefixtures("home")
def test_a_server_that_refuses_uploads_holds_no_result_up(faces, tmp_path, monkeypatch):
    out, finish, saved = tmp_path / "out", tracking.Tracker.finish, []

    def finishing(tracker):
        saved.append((out / "result.json").exists())
        finish(tracker)

    monkeypatch.setattr(tracking.Tracker, "finish", finishing)
    monkeypatch.setattr(tracking, "FINISH_SECONDS", 1.0)
    with ThreadingHTTPServer(("127.0.0.1", 0), RateLimited) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        wandb.teardown()  # it keeps the settings that it read in an earlier test
        assert wandb.setup().settings.base_url == os.environ["WANDB_BASE_URL"]
        began = time.monotonic()
        try:
            api.train(write_yaml(tmp_path / "a.yaml", TINY), faces, out, steps=2, wandb="masks")
        finally:
            wandb.teardown()
            server.shutdown()
    assert saved == [True] and RateLimited.refused and time.monotonic() < began + 60


@pytest.mark.usefixtures("home")
def test_without_a_key_each_trial_and_the_front_are_logged_offline(faces, tiny_space, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    options = ["--space", tiny_space, "--trials", 2, "--trial-steps", 2, "--wandb", "masks"]
    options += ["--strategy", "random", "--out", tmp_path / "named"]
    assert "logs offline" in cli("search", faces, *options, TMPDIR=scratch)[1]
    logs = [path.read_bytes() for path in tmp_path.glob("named/trials/*/wandb/offline-*/*.wandb")]
    assert len(logs) == 2 and all(b"named" in log and b"map50" in log for log in logs)
    assert list(tmp_path.glob("named/wandb/offline-*/files/media/table/front*"))
    assert not list(scratch.glob("*wandb-media"))
