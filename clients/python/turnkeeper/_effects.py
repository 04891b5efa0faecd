"""One outside mutation, as the code that performs it sees it."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from turnkeeper._bodies import NOT_STORED, Body, encode, encode_error
from turnkeeper._results import words
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import Callable

_VERDICTS = words(keeper_pb2.Verdict)


class Effect:
    """The server's answer to the intent to mutate something."""

    __slots__ = ("proto",)

    def __init__(self, proto: keeper_pb2.BeginEffectResponse) -> None:
        self.proto = proto

    @property
    def verdict(self) -> str:
        """`proceed`, `done`, `in_flight` or `unknown`."""
        return _VERDICTS.get(self.proto.verdict, "")

    @property
    def id(self) -> str:
        return self.proto.effect

    @property
    def attempt(self) -> int:
        return self.proto.attempt

    @property
    def idempotency_key(self) -> str:
        """The same for every try. Pass it on to the resource."""
        return self.proto.idempotency_key

    @property
    def fence(self) -> int:
        """The run's fence on the effect's target, or 0 without one."""
        return self.proto.hold.fence

    @property
    def output(self) -> Body:
        """With `done`: the stored result. With `unknown`: whatever was reported."""
        return Body(self.proto.output)

    @property
    def message(self) -> str:
        """With `in_flight` and `unknown`: what to do next."""
        return self.proto.message

    def __repr__(self) -> str:
        return f"Effect({self.id!r}, {self.verdict})"


def report(begun: keeper_pb2.BeginEffectResponse, state: int, output: object) -> keeper_pb2.EffectReport:
    """How an effect ended. An output that cannot be stored must not hide that the effect happened."""
    ended = keeper_pb2.EffectReport(effect=begun.effect, attempt=begun.attempt, state=state)
    if isinstance(output, BaseException):
        encode_error(output, ended.output)
        return ended
    try:
        encode(output, ended.output)
    except Exception as error:
        encode_error(f"The effect's output could not be stored: {error}", ended.output)
        ended.output.content_type = NOT_STORED
    return ended


def wants_effect(action: Callable[..., Any]) -> bool:
    """Whether `action` requires a positional argument. `inspect` is slow, so it is the last resort."""
    function = action.__func__ if type(action) is MethodType else action
    if type(function) is FunctionType and not hasattr(function, "__wrapped__"):
        bound = function is not action
        return function.__code__.co_argcount - bound > len(function.__defaults__ or ())
    import inspect

    try:
        inspect.signature(action).bind()
    except TypeError:
        if not callable(action):
            raise TypeError(
                "Pass effect() a function, not its result: it decides whether to call it."
            ) from None
        return True
    except ValueError:  # A built-in with no signature.
        pass
    return False
