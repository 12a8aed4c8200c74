"""The ways in which a sensor fails."""

from . import builtin, devices, jpeg, optics  # noqa: F401
from .corrupter import Corrupter
from .modes import Failure, FailureContext, register_failure
from .scenario import FailureInjector, Scenario

__all__ = [
    "Corrupter",
    "Failure",
    "FailureContext",
    "FailureInjector",
    "Scenario",
    "register_failure",
]
