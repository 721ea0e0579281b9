"""The content of manifest.json: how a store's version was trained, and profiles of its rows. Runs on the driver."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from sparktree.results.model_diff import DatasetProfile
from sparktree.results.stored_fields import StoredFields

MANIFEST_VERSION = 3
"""Version 1 has no `where_digest`, `new_columns` or `holdout_profile`, and has the literals of `where`. Before
version 3, there is no `origin`, `origin_reason` or `categories`, and every model was grown."""

Origin = Literal["grown", "refit", "rule file"]
"""Whether a version's rules were grown anew, are the previous version's, or were read from a rule file."""

HoldoutSpec = dict[str, Any]
"""Which rows are held out. By date: `from`. By hash: `share`, `seed`, and the types of the hashed `columns` by name."""


@dataclass(frozen=True, kw_only=True)
class Manifest(StoredFields):
    format_version: Annotated[int, Field(alias="version")] = MANIFEST_VERSION
    source: Annotated[str, Field(alias="source")]
    where_digest: Annotated[dict[str, str] | None, Field(alias="where_digest")] = None
    as_of: Annotated[str, Field(alias="as_of")]  # an ISO date
    period: Annotated[dict[str, str | None] | None, Field(alias="period")]  # `from` and `until`; None without dates
    holdout_spec: Annotated[HoldoutSpec, Field(alias="hold_out")]
    training_row_count: Annotated[int, Field(alias="n_rows")]
    holdout_row_count: Annotated[int, Field(alias="n_test_rows")]
    origin: Annotated[Origin, Field(alias="origin")] = "grown"
    origin_reason: Annotated[str | None, Field(alias="origin_reason")] = None
    retraining_options: Annotated[dict[str, Any], Field(alias="retraining")]
    options: Annotated[dict[str, Any], Field(alias="options")]  # that the model was trained with
    requested_w: Annotated[Any, Field(alias="given_w")]  # the job's option `w`, which tuning may have replaced
    category_names: Annotated[list[str] | None, Field(alias="categories")] = None  # which `options` omits
    new_columns: Annotated[list[str], Field(alias="new_columns")] = field(default_factory=list)  # not yet tested
    profile: Annotated[DatasetProfile, Field(alias="profile")]  # of the training rows
    holdout_profile: Annotated[DatasetProfile | None, Field(alias="holdout_profile")] = None
    stage_seconds: Annotated[dict[str, float], Field(alias="seconds")] = field(default_factory=dict)

    @property
    def training_end(self) -> str:
        """The ISO date before which all training rows lie."""
        return str(self.holdout_spec.get("from", self.as_of))
