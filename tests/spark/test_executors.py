"""Errors for executors whose Python cannot run sparktree's tasks, and for an unreachable Spark Connect server."""

import pytest

import sparktree
from sparktree.spark import session
from tests.support.environment import ROOT
from tests.support.servers import find_free_port


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "source", "expected_message"),
    [
        ("sitecustomize", "sys.modules['sparktree'] = None", "Python has no sparktree. Install sparktree"),
        ("sitecustomize", "sys.modules['numba'] = None", "Python has no numba. Install sparktree"),
        ("numba", "raise ImportError('It needs NumPy 2.0')", "cannot import numba: It needs NumPy 2.0. Reinstall"),
        (
            "sitecustomize",
            "import sparktree; sparktree.__version__ = '0.0.1'",
            f"have sparktree 0.0.1, but this process has {sparktree.__version__}.",
        ),
    ],
    ids=["no sparktree", "no numba", "a broken numba", "another version"],
)
def test_unusable_executors_raise_a_one_line_error_before_reading(
    spark, tmp_path, monkeypatch, module, source, expected_message
):
    (tmp_path / f"{module}.py").write_text(f"import sys; {source}")
    monkeypatch.setitem(spark.sparkContext.environment, "PYTHONPATH", f"{tmp_path}:{ROOT}")
    frame = spark.newSession().range(9).selectExpr("id AS y", "int(raise_error('the table was read')) AS x")
    with pytest.raises(sparktree.SparkError) as raised:
        sparktree.train(frame, "y")
    assert (expected_message in str(raised.value), "\n" in str(raised.value)) == (True, False), raised.value


@pytest.mark.slow
def test_unreachable_server_raises_a_one_line_error_without_the_token(monkeypatch):
    monkeypatch.setattr(session, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    address = f"sc://127.0.0.1:{find_free_port()}"
    with pytest.raises(sparktree.SparkError) as raised:
        session._connect_remote_session(f"{address}/;token=hush")
    assert str(raised.value) == f"Cannot connect to {address}/: no server answers. Check SPARK_REMOTE."
