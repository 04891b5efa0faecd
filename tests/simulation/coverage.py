"""What a simulation should reach, read from the protos so that nothing new is forgotten."""

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

_OUT_OF_REACH = {
    # The API and the writer give these, not the core.
    *("REASON_BAD_KEY", "REASON_OVERLOADED", "REASON_UNAVAILABLE", "REASON_INTERNAL"),
    # Erasure needs the store.
    "erased",
    # It takes 10,000 pending messages, so a transcript test covers it.
    "REASON_FULL",
    # No event ends anything in these states.
    *("DISPATCH_STATE_PENDING", "DISPATCH_STATE_RUNNING", "DISPATCH_STATE_WAITING", "EFFECT_STATE_INTENDED"),
}
_ENUMS = (pb.Reason, pb.DispatchState, pb.RunEnd, pb.Fold, pb.EffectState, ev.Route)

EXPECTED = {
    *(field.name for field in ev.Event.DESCRIPTOR.oneofs_by_name["kind"].fields),
    *(name for enum in _ENUMS for name, number in enum.items() if number),
} - _OUT_OF_REACH
