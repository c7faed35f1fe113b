"""Runs a pass, and shows its result and its time to whoever is watching."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PassRecord(NamedTuple):
    name: str
    result: object
    seconds: float  # of this thread's CPU time


Observer = Callable[[PassRecord], None]

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Meanwhile, `observer` is told of every pass that this thread runs."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def run_pass(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    start = time.thread_time()
    result = function(*args, **kwargs)
    record = PassRecord(function.__name__, result, time.thread_time() - start)
    for observer in _observers.get():
        observer(record)
    return result
