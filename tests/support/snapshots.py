"""Output that is pinned by a committed file. UPDATE_SNAPSHOTS=1 rewrites the files."""

import os


def assert_matches(path, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8"), (
        "if this is meant, run with UPDATE_SNAPSHOTS=1 and read the diff"
    )
