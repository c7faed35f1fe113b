"""The tokens that `generate` starts from, and where it stops."""

from __future__ import annotations

import typer

from shapewright.data.chat import render_chat
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError
from shapewright.weights import companion_json


def prompt_ids(tokenizer: Tokenizer, text: str, system: str | None, *, raw: bool) -> list[int]:
    """The text as a user's message, if there is a chat template, and otherwise as it is."""
    template = None if raw else tokenizer.files.chat_template()
    if template is not None:
        turns = [("system", system), ("user", text)]
        messages = [{"role": role, "content": said} for role, said in turns if said is not None]
        if tokenizer.files.settings.get("sanitize_control_tokens"):
            _refuse_control_tokens(tokenizer, [text, system or ""])
        text = render_chat(template, messages, tokenizer.files)
    elif system is not None:
        reason = "--raw leaves the chat template out" if raw else "there is no chat template"
        raise typer.BadParameter(reason, param_hint="--system")
    # A template writes the special tokens itself.
    ids = tokenizer.encode(text, add_special_tokens=template is None)
    if not ids:
        raise ShapewrightError("E_ARGUMENT", "the prompt is empty, so there is nothing to continue")
    return ids


def _refuse_control_tokens(tokenizer: Tokenizer, texts: list[str]) -> None:
    for token in tokenizer.added_tokens():
        if not token.isspace() and any(token in text for text in texts):
            message = f"this checkpoint does not let a message hold its control token {token}"
            raise ShapewrightError("E_ARGUMENT", message, fix="take it out, or give --raw")


def trained_positions(weights: str) -> int | None:
    """The longest sequence that the weights were trained for, if their config says."""
    limit = companion_json(weights, "config.json").get("max_position_embeddings")
    return limit if type(limit) is int and limit > 0 else None


def stop_tokens(tokenizer: Tokenizer, weights: str) -> list[int]:
    named = tokenizer.files.special_tokens.get("eos_token")
    found = [tokenizer.id_of(named) if named else None]
    for name in ("generation_config.json", "config.json"):
        given = companion_json(weights, name).get("eos_token_id")
        found += given if isinstance(given, list) else [given]
    return [token for token in found if type(token) is int and token >= 0]
