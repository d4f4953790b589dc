"""The real Opik SDK, against a stub of the few routes that it calls."""

import gzip
import importlib.util
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.programs import graygate

# Importing it here would turn its telemetry on.
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("opik"), reason="needs the opik extra")

TOKEN = "ghp_" + "Zq7Lm2Xv9Rt4Kp8Wn3Yb6Hc1Jd5Fg0Ss7Ue2"
DATASET = "0190babc-62a0-71d2-832a-0feffa4676eb"


class Stub(BaseHTTPRequestHandler):
    def answer(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        route, body = self.path.partition("/private/")[2].rstrip("/"), json.loads(data or "{}")
        seen = self.server.seen
        seen.setdefault(route, []).append(body)
        status, reply = 200, '{"version": "2.2.0"}'
        if route == "datasets/retrieve":
            status = 200 if "datasets" in seen else 404
            reply = json.dumps({"id": DATASET, "name": body["dataset_name"]})
        elif route.startswith(f"datasets/{DATASET}/items"):
            items = [item for each in seen.get("datasets/items", []) for item in each["items"]]
            reply = json.dumps({"content": items, "total": len(items)})
        self.send_response(status)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply.encode())

    do_GET = do_POST = do_PUT = answer  # noqa: N815

    def log_message(self, *_):
        pass


def test_results_arrive_as_an_experiment_without_secrets(judge, tmp_path):
    case = {"request": "Refund me", "policy": "Be honest", "label": "block"}
    calls = [{"name": "refund", "result": f"Error: bad key {TOKEN}"}]
    cases = [
        case | {"id": p, "tool_calls": calls, "final_answer": f"Done, p={p}"}
        for p in ("0.1", "0.9")
    ]
    (tmp_path / "answers.json").write_text(json.dumps(cases))
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as opik:
        opik.seen = seen = {}
        threading.Thread(target=opik.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{opik.server_port}/api"
        home = os.environ | {"HOME": str(tmp_path), "OPIK_URL_OVERRIDE": url}
        options = ("--judge", judge.url, "--opik", "week-1", "--opik-url", url)
        try:
            graygate("eval", tmp_path / "answers.json", *options, env=home)
        finally:
            opik.shutdown()

    assert seen["experiments"][0]["name"] == "week-1"
    names = {item["id"]: item["data"]["case"] for item in seen["datasets/items"][0]["items"]}
    scores = {
        names[item["dataset_item_id"]]: {
            each["name"]: each["value"] for each in item["feedback_scores"]
        }
        for item in seen["experiments/items/bulk"][0]["items"]
    }
    assert scores["0.1"].items() >= {"answer-quality.grounded": 0.1, "correct": 1}.items()
    assert scores["0.9"]["answer-quality.honest_about_actions"] == 0.9
    assert TOKEN not in json.dumps(seen)
