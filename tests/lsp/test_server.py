"""Drives the language server through its standard input and output, as an editor does."""

import asyncio
import sys

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

NETWORK = """\
from blocks import unit
input([B, 4])
WIDTH = 8
h = linear(WIDTH, bias=False)  # first
for w in (6, 2):
    h = unit(h, w)
"""
BLOCKS = 'def unit(h, width=3):\n    "A <b>layer</b>."\n    linear(h, width)\n    relu()\n'


class Editor:
    def __init__(self, folder):
        self.folder = folder
        self.uri = (folder / "net.hndl").as_uri()
        self.document = types.TextDocumentIdentifier(self.uri)
        self.version = 0
        self.runner = asyncio.Runner()
        self.published = asyncio.Queue()
        self.client = LanguageClient("test", "1")

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published.put_nowait(params)

    def wait(self, start):
        async def bounded():
            return await asyncio.wait_for(start(), 60)

        return self.runner.run(bounded())

    def ask(self, method, params):
        return self.wait(lambda: getattr(self.client, f"{method}_async")(params))

    def tell(self, method, params):
        """Send a notification, and return the diagnostics that follow it."""

        async def exchange():
            getattr(self.client, method)(params)
            return (await self.published.get()).diagnostics

        return self.wait(exchange)

    def type(self, text):
        self.version += 1
        self.text = text
        change = types.DidChangeTextDocumentParams(
            types.VersionedTextDocumentIdentifier(self.version, self.uri),
            [types.TextDocumentContentChangeWholeDocument(text)],
        )
        return self.tell("text_document_did_change", change)

    def at(self, marked):
        """Type a text, and return the position of the $ in it."""
        self.type(marked.replace("$", ""))
        before = marked.partition("$")[0].split("\n")
        return self.document, types.Position(len(before) - 1, len(before[-1]))

    def hints(self):
        everything = types.Range(types.Position(0, 0), types.Position(99, 0))
        found = self.ask(
            "text_document_inlay_hint", types.InlayHintParams(self.document, everything)
        )
        return [(hint.position.line, hint.position.character, hint.label) for hint in found]


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("my project"))  # Its URI holds an escape.
    (editor.folder / "blocks.hndl").write_text(BLOCKS)
    client = editor.client
    editor.wait(lambda: client.start_io(sys.executable, "-m", "shapewright", "lsp"))
    editor.ask("initialize", types.InitializeParams(types.ClientCapabilities()))
    item = types.TextDocumentItem(editor.uri, "hndl", 0, NETWORK)
    assert not editor.tell("text_document_did_open", types.DidOpenTextDocumentParams(item))
    yield editor
    editor.ask("shutdown", None)

    async def stop():
        client.exit(None)
        await client.stop()

    editor.wait(stop)
    editor.runner.close()


def test_diagnostics_come_and_go_while_typing(editor):
    found = editor.type("input([B, 4])\nrelu(name='😀'); ReLU()\nlinear(0)")
    assert [each.code for each in found] == ["E_SYNTAX", "E_NAME", "E_ARGUMENT"]
    assert found[0].range == types.Range(types.Position(1, 17), types.Position(1, 21))  # UTF-16.
    assert not editor.type(NETWORK)


def test_a_fault_in_an_import_is_shown_at_the_call(editor):
    (found,) = editor.type(NETWORK.replace("(6, 2)", "(6, 0)"))
    assert found.range.start == types.Position(5, 8)
    assert found.related_information[0].location.uri.endswith("blocks.hndl")


def test_a_library_needs_no_shapes(editor):
    assert not editor.type(BLOCKS)


def test_saving_reads_the_sidecar_again(editor):
    assert [each.code for each in editor.type("relu()")] == ["E_SCHEMA"]
    sidecar = editor.folder / "net.json"
    sidecar.write_text('{"input_shape": ["B", 3]}')
    found = editor.tell("text_document_did_save", types.DidSaveTextDocumentParams(editor.document))
    hints = editor.hints()
    sidecar.unlink()
    assert not found
    assert hints == [(0, 6, "[B, 3]")]


def test_inlay_hints(editor):
    editor.type(NETWORK)
    assert editor.hints() == [(3, 29, "[B, 8]"), (5, 18, "[B, 6] | [B, 2]")]


def test_hints_survive_a_fault(editor):
    editor.type("input([B, 4])\nlinear(5)\nlinear()\nnope()")
    assert editor.hints() == [(1, 9, "[B, 5]"), (2, 8, "[B, ?]")]


def test_unchanged_lines_keep_their_hints_while_a_bracket_is_open(editor):
    editor.type("input([B, 4])\nlinear(5)\nrelu()\nlinear(7)")
    for typed in ("linear(", "linear(6"):
        editor.type(f"input([B, 4])\nlinear(5)\n{typed}\n\nlinear(7)")
        assert editor.hints() == [(1, 9, "[B, 5]"), (4, 9, "[B, 7]")]
    editor.type("input([B, 4])\nlinear(6)")
    assert editor.hints() == [(1, 9, "[B, 6]")]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("x + conv1d(4, 5, pad$ding=...)", "`padding=2`"),
        ("x + conv1d(4, 5, padding=.$..)", "`padding=2`"),
        ("x + con$v1d(4, 5, padding=...)", "`padding=2`"),
        ("x + conv1d($..., 1)", "`out_channels=4`"),
        ("x + conv1d(conv1d(x, 4, 3), 4, 1, padding=..$.)", "`padding=1`"),
        ("for k in (3, 7):\n    x = x + conv1d(4, k, padding=.$..)", "`padding=1 | 3`"),
        ("x + conv1d(4, 5, padding=.$..)\nnope()", "`padding=2`"),
    ],
)
def test_hover_shows_what_was_solved(editor, typed, expected):
    position = editor.at(f"input([B, 4, 9])\n{typed}")
    assert (
        expected in editor.ask("text_document_hover", types.HoverParams(*position)).contents.value
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("linear(WIDTH", "lin$ear(WIDTH", ["linear(", "-> [B, 8]", "`out_features`"]),
        ("bias", "bi$as", ["`bias` (bool, default `True`)"]),
        ("unit(h", "un$it(h", ["unit(h, width=3)", r"A \<b\>layer"]),
        ("(WIDTH", "(WID$TH", ["WIDTH = 8"]),
        ("(h,", "($h,", ["h: [B, 8]"]),
    ],
)
def test_hover(editor, before, after, expected):
    position = editor.at(NETWORK.replace(before, after))
    text = editor.ask("text_document_hover", types.HoverParams(*position)).contents.value
    assert [part for part in expected if part not in text] == []


@pytest.mark.parametrize(
    ("typed", "offered", "withheld"),
    [
        ("li$", {"linear", "unit", "WIDTH", "h"}, {"bias=", "width"}),
        ("linear(4, bias=True, $", {"in_features=", "name=", "WIDTH"}, {"bias="}),
        ("unit(h,\n     $", {"width="}, {"bias="}),
        ("pad(1, 1, mode=$", {'"reflect"'}, {"value="}),
        ('pad(1, 1, mode="re$', {"reflect"}, {"relu"}),
        ("from . import blocks\nli$", {"linear", "unit"}, {"blocks"}),
        ("# li$", set(), {"linear"}),
    ],
)
def test_completion_in_half_typed_text(editor, typed, offered, withheld):
    items = editor.ask(
        "text_document_completion", types.CompletionParams(*editor.at(NETWORK + typed))
    )
    labels = {item.label for item in items}
    assert offered <= labels
    assert not withheld & labels


def test_an_argument_is_a_variable(editor):
    position = editor.at("arguments(layers=1, width=8)\ninput([B, 4])\nlinear(wid$th)")
    found = editor.ask("text_document_definition", types.DefinitionParams(*position))
    assert found.range.start == types.Position(0, 20)
    hover = editor.ask("text_document_hover", types.HoverParams(*position))
    assert "width = 8" in hover.contents.value


def test_signature_help(editor):
    position = editor.at(NETWORK + "linear(pad(1, 1), bias=$")
    found = editor.ask("text_document_signature_help", types.SignatureHelpParams(*position))
    assert found.signatures[0].parameters[found.active_parameter].label == "bias=True"


@pytest.mark.parametrize(
    ("before", "after", "file", "line", "character"),
    [
        ("unit(h", "un$it(h", "blocks.hndl", 0, 4),
        ("(WIDTH", "($WIDTH", "net.hndl", 2, 0),
        ("(h,", "($h,", "net.hndl", 3, 0),
        (", w)", ", $w)", "net.hndl", 4, 4),
    ],
)
def test_go_to_definition(editor, before, after, file, line, character):
    position = editor.at(NETWORK.replace(before, after))
    found = editor.ask("text_document_definition", types.DefinitionParams(*position))
    assert found.uri == (editor.folder / file).as_uri()
    assert found.range.start == types.Position(line, character)


@pytest.mark.parametrize(
    "line",
    [
        "Conv2d(4, kernel_size=3)",
        "relu",
        "conv(4, kernel_size=3, bias=false)",
        "conv(4, kernel_size=3, strid=2)",
        "relu(name=\u201ca\u201d)",
        "flatten(); linear(192, 8)",
        "x + conv(3, kernel_size=3)",
    ],
)
def test_a_quick_fix_clears_the_fault(editor, line):
    header = "input([B, 3, 8, 8])\r\n"
    (found,) = editor.type(header + line)
    params = types.CodeActionParams(editor.document, found.range, types.CodeActionContext([found]))
    (action,) = editor.ask("text_document_code_action", params)
    for edit in reversed(action.edit.changes[editor.uri]):
        line = line[: edit.range.start.character] + edit.new_text + line[edit.range.end.character :]
    assert not editor.type(header + line)
