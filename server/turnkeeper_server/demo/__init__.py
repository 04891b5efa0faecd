"""Five incidents from public bug reports, as scripted agents.

Each script is written once, against the SDK. `incident.play(keeper)` plays it on any connection, and
`incident.play(uncoordinated())` on a runtime that coordinates nothing.
"""

from . import double_spawn, echo, false_completion, lost_origin, shadow_instances
from .incident import Counts, Incident
from .uncoordinated import uncoordinated

__all__ = ["INCIDENTS", "Counts", "Incident", "uncoordinated"]

INCIDENTS = (
    shadow_instances.INCIDENT,
    echo.INCIDENT,
    lost_origin.INCIDENT,
    double_spawn.INCIDENT,
    false_completion.INCIDENT,
)
