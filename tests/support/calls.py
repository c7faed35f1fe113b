"""Counts the calls of a function."""


def counted(monkeypatch, owner, name):
    """A list that grows with each call. It keeps no argument alive."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))
    return calls
