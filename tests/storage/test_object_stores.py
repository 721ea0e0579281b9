"""Object stores' permissions and failures, against mock servers on loopback."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from pyarrow import fs

import sparktree
from sparktree.storage.exclusive_create import create_exclusively
from sparktree.storage.filesystem import StoragePath
from tests.support.sales import DEAL, SALES, SALES_TREE
from tests.support.stores import generate_fraud_cases

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def dummy_credentials(monkeypatch):
    """No library may look for credentials at a metadata address."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("GCE_METADATA_HOST", "127.0.0.1:1")
    monkeypatch.setenv("GCE_METADATA_IP", "127.0.0.1:1")
    monkeypatch.setenv("IDENTITY_ENDPOINT", "http://127.0.0.1:1")


@pytest.fixture
def s3():
    """moto, behind `s3.intercept(request, forward)`, which may answer with an HTTP status instead."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)
    mock = SimpleNamespace(intercept=lambda request, forward: None)

    def handle(environ, start_response):
        def forward():
            return Response.from_app(moto, environ, buffered=True)

        request = Request(environ)
        if status := mock.intercept(request, forward):
            return Response("<Error><Code>Mock</Code></Error>", status)(environ, start_response)
        return moto(environ, start_response)

    server = make_server("127.0.0.1", 0, handle, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bucket, query = os.urandom(8).hex(), f"endpoint_override=127.0.0.1:{server.port}&scheme=http&region=us-east-1"
    fs.FileSystem.from_uri(f"s3://id:hush@{bucket}?{query}&allow_bucket_creation=true")[0].create_dir(bucket)
    mock.bucket, mock.get_uri = bucket, lambda path: f"s3://id:hush@{bucket}/{path}?{query}"
    yield mock
    server.shutdown()


def test_credentials_that_are_scoped_to_the_output_prefixes_suffice(s3, model, run_cli):
    allowed_prefixes = tuple(f"team/{name}/" for name in ("store", "lake", "model", "results"))

    def deny_other_prefixes(request, forward):
        key = request.path.removeprefix(f"/{s3.bucket}").lstrip("/") or request.args.get("prefix", "")
        return None if key.startswith(allowed_prefixes) or "delete" in request.args else 403

    s3.intercept = deny_other_prefixes
    store, lake, result = (s3.get_uri(f"team/{name}") for name in ("store", "lake", "results/last.json"))
    for _ in range(2):
        flags = ["--store", store, "--lake", lake, "--result", result]
        generate_fraud_cases().to_csv("cases.csv", index=False)
        assert run_cli("retrain", "cases.csv", "--label", "fraud", "--quiet", *flags)[0] == 0
        model.save(s3.get_uri("team/model"), overwrite=True)
    assert sparktree.clean(store, keep_versions=0) == [1]
    assert sparktree.load(store).version == 2
    assert str(sparktree.load(s3.get_uri("team/model"))) == SALES_TREE
    assert StoragePath(s3.get_uri("team/model")).list_names() == [
        "model.json",
        "report.html",
        "rules.parquet",
        "rules.txt",
    ]
    assert json.loads(StoragePath(s3.get_uri("team/results")).read_file("last.json"))["version"] == 2


@pytest.mark.parametrize("status", [409, 500], ids=["conflict", "lost response"])
def test_a_conditional_write_that_fails_once_is_retried(s3, status):
    failed_paths = set()

    def fail_once(request, forward):
        if "If-None-Match" not in request.headers or request.path in failed_paths:
            return None
        failed_paths.add(request.path)
        if status == 500:
            forward()
        return status

    s3.intercept = fail_once
    outcome = sparktree.retrain(generate_fraud_cases(), "fraud", s3.get_uri("store"))
    assert (outcome.status, outcome.version, len(failed_paths)) == ("published", 1, 2)


def test_a_model_on_s3_loads_after_a_commit_that_stops_at_any_file(s3, model, sales):
    uri, stump, leaf_counts = s3.get_uri("model"), sparktree.train(sales, DEAL, max_depth=0), []
    for denied_name in ("journal.json", "rules.txt", "model.json"):
        stump.save(uri, overwrite=True)
        assert StoragePath(uri).list_names() == ["model.json", "report.html", "rules.parquet", "rules.txt"]

        def deny_copy(request, forward, denied_name=denied_name):
            return 403 if "x-amz-copy-source" in request.headers and request.path.endswith(denied_name) else None

        s3.intercept = deny_copy
        with pytest.raises(sparktree.StoreError, match="Cannot write"):
            model.save(uri, overwrite=True)
        s3.intercept = lambda request, forward: None
        leaf_counts.append(sparktree.load(uri).n_leaves)
    assert leaf_counts == [1, 5, 5]


def test_a_file_system_without_move_takes_models_and_exports(model, run_cli, tmp_path, monkeypatch):
    class FlatNamespace(fs.LocalFileSystem):
        """Azure Blob Storage without a hierarchical namespace, as Arrow's azurefs.h describes it."""

        type_name = "abfs"

        def move(self, source, target):
            raise OSError("Move is not implemented for accounts without Hierarchical Namespace support enabled")

        def open_output_stream(self, path, **options):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return super().open_output_stream(path, **options)

    monkeypatch.setattr(fs, "LocalFileSystem", FlatNamespace)
    for _ in range(2):
        model.save("model", overwrite=True)
        assert run_cli("export", "model", "--out", "rules.sql", "--overwrite")[0] == 0
        assert run_cli("evaluate", "model", SALES, "--out", "metrics", "--overwrite")[0] == 0
    assert str(sparktree.load("model")) == SALES_TREE
    assert sorted(os.listdir()) == ["metrics", "model", "rules.sql"]


@contextmanager
def record_puts():
    """Yield the address of a server that accepts every PUT, and the list of those requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((urlsplit(self.path), self.headers))
            self.send_response(201)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_a_conditional_write_to_azure_uses_the_uris_endpoint_and_token():
    with record_puts() as (address, requests):
        directory = StoragePath(f"abfs://account@{address}/container/log?enable_tls=false&sv=2024-01-01&sig=a%2Bb%3D")
        assert create_exclusively(directory, "1.json", b"{}", "unused")
    ((url, headers),) = requests
    assert (url.path, headers["If-None-Match"]) == ("/account/container/log/1.json", "*")
    assert parse_qs(url.query) == {"sv": ["2024-01-01"], "sig": ["a+b="]}


def test_a_conditional_write_to_gcs_uses_the_uris_endpoint_and_anonymous_access():
    with record_puts() as (address, requests):
        directory = StoragePath(f"gs://anonymous@bucket/log?endpoint_override={address}&scheme=http")
        assert create_exclusively(directory, "1.json", b"{}", "unused")
    ((url, headers),) = requests
    assert (unquote(url.path), headers["x-goog-if-generation-match"]) == ("/bucket/log/1.json", "0")
    assert headers.get("Authorization", "").strip() in ("", "Bearer")
