"""The public Python API: the top-level functions and `Model`. Runs on the driver."""

from sparktree.api.functions import clean, diff, history, profile, refit, retrain, rollback, sync, train, tune
from sparktree.api.model import Model, load

__all__ = [
    "Model",
    "clean",
    "diff",
    "history",
    "load",
    "profile",
    "refit",
    "retrain",
    "rollback",
    "sync",
    "train",
    "tune",
]
