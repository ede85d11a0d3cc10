import pytest

from retentia.components.data.messages import DataError
from retentia.components.data.probes import read_probes
from retentia.components.data.records import Probe


def test_probes_come_with_their_aliases_from_a_spreadsheets_file(tmp_path):
    path = tmp_path / "probe.csv"
    path.write_bytes("Question;Answer;Aliases\r\nHalf?;0,5;½|a half\r\nQ?;NA;\r\n".encode("utf-16"))
    assert read_probes(path) == [Probe("Half?", ("0,5", "½", "a half")), Probe("Q?", ("NA",))]


def test_a_probe_without_an_answer_is_refused(tmp_path):
    path = tmp_path / "probe.csv"
    path.write_text("question,answer,aliases\nQ?,,B\n")
    with pytest.raises(DataError, match="line 2: 'answer' is empty"):
        read_probes(path)
