"""Text in and text out: a language model with its checkpoint's tokenizer, template and settings."""

from shapewright.chat.conversation import Chat

__all__ = ["Chat"]
