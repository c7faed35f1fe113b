"""Answers an editor's requests."""

from __future__ import annotations

import asyncio
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from shapewright import __version__
from shapewright.diagnostics import ShapewrightError, decode_source
from shapewright.lsp import assistance
from shapewright.lsp.cursor import Cursor, code_length, cursor_at
from shapewright.lsp.protocol import Translator
from shapewright.lsp.shapes import carried_over, line_hints
from shapewright.lsp.snapshot import Snapshot
from shapewright.operators import Registry

# Keystrokes closer together than this are analysed once.
PAUSE_SECONDS = 0.1


class Server(LanguageServer):
    """Keeps one snapshot of each open file."""

    def __init__(self) -> None:
        super().__init__(
            "shapewright", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full
        )
        self.registry = Registry.builtins()
        self.snapshots: dict[str, Snapshot] = {}
        self.last_readable: dict[str, Snapshot] = {}

    def refresh(self, uri: str) -> Snapshot:
        """Forget what was known about a file."""
        name = to_fs_path(uri) if uri.startswith("file:") else None
        # Encoding replaces any lone surrogate, which an editor can hold but a file cannot.
        text = self.workspace.get_text_document(uri).source.encode(errors="replace")
        source = decode_source(text, name or uri)
        self.snapshots[uri] = Snapshot(source, Path(name) if name else None, self.registry)
        return self.snapshots[uri]

    def file(self, uri: str) -> Translator:
        snapshot = self.snapshots.get(uri) or self.refresh(uri)
        return Translator(uri, snapshot, self.workspace.position_codec)

    def cursor(self, uri: str, position: types.Position) -> tuple[Snapshot, Cursor]:
        file = self.file(uri)
        return file.snapshot, cursor_at(file.snapshot.source, *file.point(position))

    def readable(self, uri: str) -> Snapshot:
        """The snapshot of a file or, while it cannot be read to its end, the last that could."""
        snapshot = self.file(uri).snapshot
        if snapshot.analysis.graph is not None or snapshot.analysis.error is None:
            self.last_readable[uri] = snapshot
        return self.last_readable.get(uri, snapshot)

    def publish(self, uri: str) -> None:
        """Send the diagnostics of a file."""
        file = self.file(uri)
        self.readable(uri)  # The editor may ask for no hints before the next change.
        diagnostics = [file.diagnostic(fault) for fault in _faults(file)]
        version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, diagnostics, version)
        )


def _faults(file: Translator) -> tuple[ShapewrightError, ...]:
    error = file.snapshot.analysis.error
    return error.errors if error else ()


def opened(server: Server, params: types.DidOpenTextDocumentParams) -> None:
    server.refresh(params.text_document.uri)
    server.publish(params.text_document.uri)


async def changed(server: Server, params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    snapshot = server.refresh(uri)
    await asyncio.sleep(PAUSE_SECONDS)
    if server.snapshots.get(uri) is snapshot:
        server.publish(uri)


def saved(server: Server, params: object) -> None:
    """Any open file may import the one that was saved, or have it as a sidecar."""
    # The workspace's keys are unquoted, so they are not the URIs that the client knows.
    for document in list(server.workspace.text_documents.values()):
        server.refresh(document.uri)
        server.publish(document.uri)


def closed(server: Server, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    server.snapshots.pop(uri, None)
    server.last_readable.pop(uri, None)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


def inlay_hints(server: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    file = server.file(params.text_document.uri)
    source, readable = file.snapshot.source, server.readable(file.uri)
    hints = line_hints(readable)
    if readable is not file.snapshot:
        hints = carried_over(hints, readable.source, source)
    return [
        types.InlayHint(
            file.position(source, line, code_length(source.line(line)) + 1),
            hint,
            kind=types.InlayHintKind.Type,
            padding_left=True,
        )
        for line, hint in hints.items()
        if params.range.start.line <= line - 1 <= params.range.end.line
    ]


def hover(server: Server, params: types.HoverParams) -> types.Hover | None:
    text = assistance.hover(*server.cursor(params.text_document.uri, params.position))
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


def completions(server: Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    found = assistance.suggestions(*server.cursor(params.text_document.uri, params.position))
    return [
        types.CompletionItem(
            each.text,
            kind=types.CompletionItemKind[each.kind],
            detail=each.detail or None,
            sort_text=f"{rank:05}",
        )
        for rank, each in enumerate(found)
    ]


def signature(server: Server, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    snapshot, cursor = server.cursor(params.text_document.uri, params.position)
    call = cursor.call
    if call is None or not (found := assistance.signature_for(snapshot, cursor, call.callee)):
        return None
    names = list(found.parameters)
    information = types.SignatureInformation(
        found.label,
        types.MarkupContent(types.MarkupKind.Markdown, found.summary),
        [types.ParameterInformation(text) for text in found.parameters.values()],
    )
    # A position alone does not tell the parameter, since a leading tensor may be left out.
    active = names.index(call.keyword) if call.keyword in names else len(names)
    return types.SignatureHelp([information], 0, active)


def definition(server: Server, params: types.DefinitionParams) -> types.Location | None:
    uri = params.text_document.uri
    found = assistance.definition_at(*server.cursor(uri, params.position))
    return server.file(uri).location(found.span) if found else None


def quick_fixes(server: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    file = server.file(params.text_document.uri)
    first, last = params.range.start.line + 1, params.range.end.line + 1

    def is_selected(fault: ShapewrightError) -> bool:
        edited = [edit.span for edit in fault.edits if edit.span.source == file.snapshot.source]
        spans = [file.place_of(fault), *edited]
        return any(span.line <= last and first <= span.end_line for span in spans)

    return [file.quick_fix(fault) for fault in _faults(file) if fault.edits and is_selected(fault)]


def create_server() -> Server:
    """A server with every feature."""
    server = Server()
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(changed)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(saved)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(closed)
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(inlay_hints)
    server.feature(types.TEXT_DOCUMENT_HOVER)(hover)
    server.feature(types.TEXT_DOCUMENT_DEFINITION)(definition)
    on_typing = types.CompletionOptions(trigger_characters=["(", "=", '"'])
    server.feature(types.TEXT_DOCUMENT_COMPLETION, on_typing)(completions)
    in_call = types.SignatureHelpOptions(trigger_characters=["(", ","])
    server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, in_call)(signature)
    only_fixes = types.CodeActionOptions([types.CodeActionKind.QuickFix])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, only_fixes)(quick_fixes)
    return server
