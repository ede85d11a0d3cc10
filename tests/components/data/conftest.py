import pytest

from retentia.components.data.facts import read_edits


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    """Save text or bytes under a name and read it as facts, collecting the notes."""

    def save_and_read(content, name="facts.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_edits(path, note=notes.append, **options)

    return save_and_read
