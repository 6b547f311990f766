"""What makes a function the same function, under any name and in any file."""

import ast
import functools
import inspect
import textwrap
from typing import Any

from rewardguard_core.strict_json import canonical_sha256


def unrecorded(function: Any) -> Any:
    """The user's own function, if `record_reward` has wrapped it."""
    return getattr(function, "unrecorded", function)


def defined_as(function: Any) -> Any:
    """The `def` behind a partial, a decorator or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) else type(function).__call__


def body_sha256(function: Any) -> str:
    """Of its body, of the helpers and the texts (such as a model's name) that it uses, and of a partial's settings."""
    definition = defined_as(function)
    used = inspect.getclosurevars(definition)
    named = {**used.globals, **used.nonlocals}
    if isinstance(function, functools.partial):
        named |= function.keywords | {f"#{at}": value for at, value in enumerate(function.args)}
    settings = named.keys() - used.globals.keys()  # a global number may be a counter
    parts = [
        _body(value) if inspect.isfunction(value) else repr(value)
        for name, value in sorted(named.items())
        if inspect.isfunction(value) or isinstance(value, str | float if name in settings else str)
    ]
    return canonical_sha256([_body(definition), *parts])


def hash_bound_arguments(function: Any) -> str | None:
    """Return the digest of the arguments that a `functools.partial` binds, or None if `function` binds none."""
    if not isinstance(function, functools.partial) or not (function.args or function.keywords):
        return None
    return canonical_sha256(_describe_argument([function.args, function.keywords]))


def _describe_argument(value: Any) -> Any:
    """Return a description that is equal in every process. An object such as a tokenizer is described by its type."""
    if isinstance(value, dict):
        return {str(key): _describe_argument(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_describe_argument, value))
    return repr(value) if isinstance(value, str | int | float | None) else type(value).__name__


def _body(function: Any) -> str:
    """From the source's text, which is the same under every Python."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        node = ast.parse(source).body[0]
    except OSError, SyntaxError:
        return str(function.__qualname__)
    body = (
        node.body[bool(ast.get_docstring(node)) :]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        else [node]
    )
    return "".join("".join(ast.get_source_segment(source, each) or "" for each in body).split())
