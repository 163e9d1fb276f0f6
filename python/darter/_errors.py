"""ONNX Runtime's exception classes, each of which is also a darter.Error."""

from __future__ import annotations

from darter._core import Error


class Fail(Error):
    pass


class InvalidArgument(Error):
    pass


class InvalidGraph(Error):
    pass


class InvalidProtobuf(Error):
    pass


class NoSuchFile(Error):
    pass


class NotImplemented(Error):
    pass


class InvalidName(InvalidArgument, ValueError):
    """ONNX Runtime raises one of the two for a wrong name, depending on which name it is."""


def of_loading(error: Error) -> Error:
    message = str(error)
    if message.startswith("cannot open "):
        return NoSuchFile(message)
    if "unsupported: " in message:
        return NotImplemented(message)
    if any(sign in message for sign in (": it is ", "cut short")):
        return InvalidProtobuf(message)
    return (InvalidGraph if ": the graph " in message else Fail)(message)


def of_running(error: Error) -> Error:
    message = str(error)
    return (InvalidArgument if message.startswith(("input '", "the input '")) else Fail)(message)
