"""The profiles in conf/spark/ work when they are submitted as their comments and the docs describe."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest

from tests.support.docs import get_code_blocks
from tests.support.environment import PROFILES, ROOT


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.spark
def test_a_profile_adds_to_the_clusters_settings(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text("spark.io.encryption.enabled true\nspark.driver.maxResultSize 1g\n")
    (tmp_path / "job.py").write_text(
        "from pyspark import SparkConf, SparkContext\n"
        "SparkContext._ensure_initialized()\n"
        "print(SparkConf().toDebugString())\n"
    )
    documented_command = re.search(r"^#  +(.*) jobs/train\.py", (PROFILES / "local.conf").read_text(), re.MULTILINE)[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPARK_CONNECT")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SPARK_CONF_DIR": str(tmp_path),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    command = [*shlex.split(documented_command), "--conf", "spark.log.level=ERROR", tmp_path / "job.py"]
    stdout = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True).stdout
    expected = {"spark.io.encryption.enabled=true", "spark.driver.maxResultSize=0", "spark.log.level=ERROR"}
    assert expected <= set(stdout.splitlines())


def test_no_profile_or_page_advises_replacing_the_clusters_settings():
    paths = [*PROFILES.glob("*.conf"), *(ROOT / "docs").glob("*.md"), ROOT / "README.md"]
    assert [path.name for path in paths if "--properties-file conf/" in path.read_text()] == []


def test_the_kubernetes_profile_names_a_service_account():
    settings = (PROFILES / "kubernetes.conf").read_text()
    assert re.search(r"^spark\.kubernetes\.authenticate\.driver\.serviceAccountName +\w+$", settings, re.MULTILINE)


def test_the_airflow_example_renders_for_a_manual_run():
    """In Airflow 3, a manual run has `dag_run.run_after`, but may have no logical date and no data interval."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["ds"] = lambda time: time[:10]
    template = environment.from_string(get_code_blocks(ROOT / "docs" / "production.md", "python")[0])
    rendered = template.render(dag_run=SimpleNamespace(run_after="2024-02-05T09:30"), run_id="manual__2024-02-05")
    assert "--as-of 2024-02-05 " in rendered
