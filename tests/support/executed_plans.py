"""The physical plans of the queries that a classic Spark session runs."""

from contextlib import contextmanager


def _iterate_executions(spark):
    """Yield the session's executions, newest first. A long session retains 1,000, and each costs calls to the JVM."""
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    executions = spark._jsparkSession.sharedState().statusStore().executionsList()
    return map(executions.apply, reversed(range(executions.size())))


@contextmanager
def record_executed_plans(spark):
    """Yield a dict that, after the block, has the plan of each query that the block ran, by its description."""
    previous_id, plans = next((execution.executionId() for execution in _iterate_executions(spark)), -1), {}
    yield plans
    for execution in _iterate_executions(spark):
        if execution.executionId() <= previous_id:
            break
        plans.setdefault(execution.description(), execution.physicalPlanDescription())
