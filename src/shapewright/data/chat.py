"""Renders a checkpoint's chat template, with what transformers gives to one."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from shapewright.data.tokenizer_files import TokenizerFiles
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra


def render_chat(template: str, messages: Sequence[Mapping[str, str]], files: TokenizerFiles) -> str:
    """The text up to the assistant's answer."""
    environment = _environment()
    given = {"messages": messages, "tools": None, "documents": None, "add_generation_prompt": True}
    try:
        return str(environment.from_string(template).render(files.special_tokens | given))
    except Exception as error:  # Its expressions may raise anything.
        raise ShapewrightError(
            "E_FILE",
            f"the chat template of {files.weights} fails: {error}",
            fix="`generate --raw` continues the prompt as it is",
        ) from None


def _environment() -> Any:
    """A template is foreign code, so it is sandboxed."""
    sandbox = import_extra("jinja2.sandbox", "text", "a chat template")
    from jinja2 import ext, nodes, parser

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise, "strftime_now": _now}
    return environment


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _now(format: str) -> str:
    return datetime.now().strftime(format)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
