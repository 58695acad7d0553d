"""Moving a whole store of models: the plan, the rounds and the journal."""

from modelconv.migration.process import Migration
from modelconv.migration.results import FileReport, IterationResult, State

__all__ = ["FileReport", "IterationResult", "Migration", "State"]
