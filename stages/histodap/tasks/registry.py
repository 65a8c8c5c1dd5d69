"""The tasks that a spec can name."""

from histodap.tasks.base import Task
from histodap.tasks.classification import Classification
from histodap.tasks.regression import Regression
from histodap.tasks.survival import Survival

TASKS: dict[str, type[Task]] = {own.name: own for own in (Classification, Regression, Survival)}
