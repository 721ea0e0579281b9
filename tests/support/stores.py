"""Small monthly tables, and stores on a disk and on the S3-compatible server that .ci/run starts."""

import datetime as dt
import os
import uuid

import numpy as np
import pandas as pd
import pytest
from pyarrow import fs

from sparktree.storage.filesystem import StoragePath

S3_ENDPOINT = os.environ.get("SPARKTREE_TEST_S3")  # host:port
S3_CREDENTIALS = "test-id:test-secret"
STORAGE_KINDS = [
    "disk",
    pytest.param("s3", marks=[pytest.mark.slow, pytest.mark.skipif(not S3_ENDPOINT, reason="no S3 server")]),
]


def create_location_factory(kind, tmp_path):
    """Return a function from a directory name to its path or URI, on the storage `kind` (disk or s3)."""
    if kind == "disk":
        return lambda name: str(tmp_path / name)
    bucket, query = uuid.uuid4().hex, f"endpoint_override={S3_ENDPOINT}&scheme=http&region=us-east-1"
    directory = StoragePath(f"s3://{S3_CREDENTIALS}@{bucket}?{query}&allow_bucket_creation=true")
    directory.filesystem.create_dir(bucket)
    return lambda name: f"s3a://{S3_CREDENTIALS}@{bucket}/{name}?{query}"


def read_files(location):
    """Return the content of every file under `location`, by relative path."""

    directory = StoragePath(location)
    entries = directory.filesystem.get_file_info(fs.FileSelector(directory.path, allow_not_found=True, recursive=True))
    names = [entry.path.removeprefix(f"{directory.path}/") for entry in entries if entry.is_file]
    return {name: directory.read_file(name) for name in sorted(names)}


def generate_fraud_cases(row_count=1500, seed=0, threshold=50, noise=0.05, month_count=3):
    """Return cases from January 2024 on, in which fraud is an amount over `threshold` outside the shop channel."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "day": [
                dt.date(2024, 1, 1) + dt.timedelta(days=int(n)) for n in rng.integers(30 * month_count, size=row_count)
            ],
            "amount": rng.integers(100, size=row_count),
            "channel": rng.choice(["phone", "shop", "web"], row_count),
        }
    )
    return rows.assign(
        fraud=((rows["amount"] > threshold) & (rows["channel"] != "shop")) ^ (rng.random(row_count) < noise)
    )


MODEL_FILES = ["model.json", "report.html", "rules.parquet", "rules.txt"]
