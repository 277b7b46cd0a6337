"""The pair-file reader: a file as people save it reads like a clean one."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from circuits.models.loading import ARTIFACTS
from circuits.pairs import ioi, source
from circuits.pairs.source import PairSource

HEADER = ["clean", "corrupt", "answer", "wrong_answer"]
ROWS = [
    ["Zoë said, “agent", 'Zoë said; "agent', " 007", "NA"],
    ["=1+1\tis", "two\nlines", "1.50", " null"],
]


def read(path, **chosen):
    return [[p.clean, p.corrupt, *p.answers, *p.wrong_answers] for p in PairSource(path, chosen)]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "pairs.txt").write_bytes(text.encode(encoding))
        return tmp_path / "pairs.txt"

    return save


cells = st.text("ab 07,;\t\"'\né€=[{", min_size=1, max_size=6).map(lambda text: f"x{text}")


@given(
    rows=st.lists(st.lists(cells, min_size=4, max_size=4), max_size=3).map(
        lambda more: ROWS + more
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    header=st.sampled_from([HEADER, [" Clean", "CORRUPT ", "Answer", "Wrong answer"]]),
    title=st.sampled_from([[], [["My pairs, v2"], []]]),
    indexed=st.booleans(),
)
def test_a_table_however_it_was_saved(
    tmp_path_factory, rows, encoding, delimiter, ending, header, title, indexed
):
    lines = [[str(i or "")] * indexed + row for i, row in enumerate([header, *rows])]
    text = table(
        [*title, *lines[:2], [""] * 4, *lines[2:], []], delimiter=delimiter, lineterminator=ending
    )
    path = tmp_path_factory.getbasetemp() / "table.json"
    path.write_bytes(text.encode(encoding))
    assert read(path) == rows


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda objects: json.dumps({"prompts": objects}, indent=2),
        lambda objects: "\r\n\r\n".join(map(json.dumps, objects)),
    ],
)
@pytest.mark.parametrize(
    "names",
    [
        HEADER,
        ["clean_prefix", "patch_prefix", "clean_answer", "patch_answer"],
        ["clean", "corrupted", "answers", "wrong_answers"],
    ],
)
def test_json_in_the_shapes_that_people_publish(write, names, saved):
    assert read(saved(write([dict(zip(names, row, strict=True)) for row in ROWS]))) == ROWS


def test_sets_of_answers_and_numbers_as_written(saved):
    text = '[{"clean": "a", "corrupt": "b", "answers": [1.50, " x"], "wrong_answers": 2}]'
    assert read(saved(text)) == [["a", "b", "1.50", " x", "2"]]
    text = table([["clean", "corrupt", "answers", "wrong_answer"], ["a", "b", "['x', 'y']", "[1]"]])
    assert read(saved(text)) == [["a", "b", "x", "y", "[1]"]]


def test_a_space_typed_after_every_comma_is_no_part_of_the_text(saved):
    path = saved('clean, corrupt, answer, wrong_answer\n"a,b", "c,d"," e", 007\n')
    assert read(path) == [["a,b", "c,d", " e", "007"]]


def test_tables_from_r_numpy_and_a_text_editor(saved):
    text = 'clean\tcorrupt\tanswers\twrong\n1\t"Hi," a\tb\t[\' c\' "it\'s"]\td\n'
    assert read(saved(text)) == [['"Hi," a', "b", " c", "it's", "d"]]


def test_columns_can_be_chosen(saved):
    path = saved("clean,corrupt,hard,answer,wrong_answer\na,b,c,d,e\n")
    assert read(path, corrupt="hard") == [["a", "c", "d", "e"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("clean,corrupt,answer,wrong_answer\n", "no rows"),
        ("clean,corrupted,label\na,b,3\n", "found clean, corrupted, label, but not answer"),
        ("clean,corrupt,answer,wrong_answer\na,b,c,d\nyes, a,b,c,d\n", "row 3: 5 cells"),
        ('clean,corrupt,answer,wrong_answer\n"a,b,c,d\n', "row 2: its double quotes"),
        ("clean,corrupt,answer,Answer,wrong_answer\na,b,c,d,e\n", "could both be answer"),
        ('[{"clean": "a",\n "corrupt": }]', "line 2: not valid JSON"),
        ('[{"clean": ["a"], "corrupt": "b", "answer": "c", "wrong": "d"}]', "row 1: clean must be"),
        ('```json\n[{"clean": "a"}]\n```', "JSON seems to start at line 2"),
        ('clean,corrupt,answers,wrong\na,b,"[c, d]",e', "row 2: answers looks like a list"),
        ("PK\x03\x04", "not a text file"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(text, message, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text))


@given(st.binary(max_size=60) | cells.map(lambda text: f"{','.join(HEADER)}\n{text * 4}".encode()))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise"
    path.write_bytes(content)
    try:
        assert all(len(row) >= 2 for row in read(path))
    except InputError as error:
        assert str(path) in str(error)


def test_the_row_limit(saved, monkeypatch):
    monkeypatch.setattr(source, "MAX_ROWS", 3)
    assert len(read(saved(table([HEADER, *[ROWS[0]] * 3])))) == 3
    with pytest.raises(InputError, match="over the limit of 3 rows"):
        read(saved(table([HEADER, *[ROWS[0]] * 4])))


def test_the_example_file_is_what_its_script_writes():
    ioi.write_examples(text := io.StringIO())
    assert (ARTIFACTS / "ioi.csv").read_text() == text.getvalue()
