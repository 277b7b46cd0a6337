"""The pair-file reader: a file as people save it reads like a clean one."""

# ruff: noqa: RUF001
import csv
import io
import json
import zipfile
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from circuits.pairs import source
from circuits.pairs.source import PairSource

HEADER = ["clean", "corrupt", "answer", "wrong_answer"]
ROWS = [
    ["Zoë said, “agent", 'Zoë said; "agent', " 007", "NA"],
    ["=1+1\tis", "two\nlines", "1.50", " null"],
]


def read(path, encoding=None, **chosen):
    pairs = PairSource(path, chosen, encoding=encoding)
    return [[p.clean, p.corrupt, *p.answers, *p.wrong_answers] for p in pairs]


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
    with pytest.raises(InputError, match="'answer' cannot be both corrupt and answer"):
        read(path, corrupt="answer")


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
        ("clean,corrupt,answer,wrong\na,b\n", "row 2: 2 cells .* nothing under answer, wrong"),
        ("text,swapped,x,y\n", "--clean-column NAME --corrupt-column NAME --answer-column NAME"),
        ("clean,corrupt,answer,answer,wrong\na,b,c,d,e\n", "could both be answer; rename one"),
        ('[{"clean":"a","corrupt":"b","answer":"c","wrong":"d"}\n{}]', "line 2: not valid JSON"),
        ('[{"clean":"a","corrupt":"b","answer":"c","wrong":"d"}]\n]', "line 2: not valid JSON"),
        ('[{"clean":"a","corrupt":"b","answer":"c","wrong":"d"}', "line 1: not valid JSON"),
        ("clean,corrupt,answer,wrong_answer\na,b,c,d\na\0,b,c,d\n", "row 3: holds a zero byte"),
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


TOP = ",".join(HEADER) + "\n"
RUSSIAN = "Столица Франции это,Столица Испании это, Париж, Мадрид"


@pytest.mark.parametrize(
    "row",
    [
        "Hääyöaie päättää,Määrää älä päätä, ääni, yö",
        "A ação é não,As ações são não, é, são",
        "€5 + £3 = ½ × ²,€5 – £3 ± ¼ ÷ ³,°,§",
        "∀x∈ℝ → ⊕,∃x∈ℝ → ⊗,⊤,⊥",
        "😀😀🎉,猫が好き,\x1b[31m,犬",
        RUSSIAN,
    ],
)
def test_odd_prompts_do_not_mislead_the_choice_of_encoding(row, saved):
    unicode = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
    for encoding, rows, end in product(unicode, [1, 9], ["", "\n"]):
        assert read(saved(TOP + f"{row}\n" * rows + end, encoding)) == [row.split(",")] * rows


@pytest.mark.parametrize(
    "row",
    [
        "La capitale de la Grèce est,La capitale de l'Égypte est, Athènes, Le Caire",
        "El niño comió y luego,La niña comió y luego, él, ella",
        "Die Größe der Straße ist,Die Höhe der Brücke ist, groß, klein",
        "It costs €5 and so I paid,It costs €7 and so I paid, five, seven",
    ],
)
def test_western_text_is_read_in_each_documented_encoding(row, saved):
    for encoding, rows in product(["utf-8", "utf-16-le", "utf-16-be", "cp1252"], [1, 50]):
        assert read(saved(TOP + f"{row}\n" * rows, encoding)) == [row.split(",")] * rows


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("ID\t№\tv2", "utf-8"),
        ("Größe ÄÖÜ äöü", "cp1252"),
        ("-" * 40, "cp1252"),
        ("-" * 40, "utf-16-le"),
        ("实验数据 🎉", "utf-16-be"),
    ],
)
@pytest.mark.parametrize("end", ["", "\n"])
def test_nor_does_an_odd_title(title, encoding, end, saved):
    assert read(saved(f"{title}\n{TOP}é,b,c,d{end}", encoding)) == [list("ébcd")]


def test_an_assumed_encoding_is_recorded_with_a_line_to_judge_it_by(saved):
    text = TOP + "a,b,c,d\r\n" * 999 + "Zoë left,Ben left,c,d\r\n"
    found = {"name": "cp1252", "assumed": True, "line": 1001, "text": "Zoë left,Ben left,c,d"}
    assert PairSource(saved(text, "cp1252")).decoding.record() == found
    assert PairSource(saved(text, "utf-16")).decoding.record() is None


@pytest.mark.parametrize(
    ("row", "encoding"),
    [
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8_r"),
        ("Η πρωτεύουσα της Γαλλίας,Η πρωτεύουσα της Ισπανίας, Παρίσι, Ρώμη", "cp1253"),
        ("猫が好き、1,猫が好き、2,犬,鳥", "shift_jis"),
        ("猫が好き,犬が好き,はい,いいえ", "shift_jis"),
        ("Stolicą Włoch jest duże miasto,Stolicą Węgier jest duże miasto, Rzym, Łódź", "cp1250"),
        ("他在北,她在北,京,海", "gbk"),
        ("나는 간다,너는 간다,예,아니", "euc_kr"),
    ],
)
@pytest.mark.parametrize("end", ["", "\n"])
def test_another_encoding_is_refused_until_it_is_named(row, encoding, end, saved):
    path = saved(TOP + "\n".join([row] * 9) + end, encoding)
    with pytest.raises(InputError, match=r"Unicode or Windows-1252.*--encoding"):
        read(path)
    assert read(path, encoding) == [row.split(",")] * 9


def test_a_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "pairs.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr(zipfile.ZipInfo("sheet.xml"), bytes(range(256)))
    with pytest.raises(InputError, match="save it as CSV"):
        read(tmp_path / "pairs.xlsx")


def test_damaged_utf8_shows_in_the_audit(tmp_path):
    (tmp_path / "cut.csv").write_bytes(f"{TOP}a,b,c,d\nmały,duży,c,ł".encode()[:-1])
    found = PairSource(tmp_path / "cut.csv").decoding.record()
    assert (found["assumed"], found["line"], found["text"][:5]) == (True, 3, "maÅ‚y")


def test_a_named_encoding_is_checked(saved):
    path = saved(json.dumps([dict(zip(HEADER, "abcd", strict=True))]), "utf-8-sig")
    assert read(path, "UTF-8") == [list("abcd")]
    for name in ("klingon", "hex", ""):
        with pytest.raises(InputError, match="unknown --encoding"):
            read(path, name)
    path.write_bytes(f"{TOP}é,b,c,d\n".encode() + "é,b,c,d\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 3: not valid in --encoding utf-8"):
        read(path, "utf-8")


def test_dotted_names_reach_nested_objects_and_lists(saved):
    row = {"text": "a", "swapped": {"text": "b"}, "names": {"right": "c"}, "choices": ["x", "d"]}
    path = saved(json.dumps([row]))
    chosen = {"clean": "text", "corrupt": "swapped.text", "answer": "names.right"}
    assert read(path, **chosen, wrong_answer="choices.1") == [list("abcd")]
    with pytest.raises(InputError, match=r"Did you mean --answer-column names\.right\?") as refusal:
        read(path, **chosen | {"answer": "names.rigt"}, wrong_answer="nope")
    assert "names.rigt (--answer-column), nope (--wrong-answer-column)" in str(refusal.value)


def test_no_flag_is_advised_that_no_column_can_serve(saved):
    with pytest.raises(InputError, match="write the answers out as sets") as refusal:
        read(saved("clean,corrupted,correct_idx\nPages 1241 to 12,Pages 1201 to 12,41\n"))
    assert "-column" not in str(refusal.value)


def test_an_exact_name_chooses_between_columns_that_differ_in_case(saved):
    path = saved("clean,corrupt,answer,Answer,wrong\na,b,x,c,d\n")
    assert read(path, answer="Answer") == [list("abcd")]


SPARE = "clean,corrupt,answer,wrong_answer,template,notes,more,last\n"


@pytest.mark.parametrize(
    "row",
    [
        "Then, Ann gave it to,Then, Ben gave it to, Ben, Ann",
        "Then, Ann gave it to,Ben gave it to,Ben,Ann,t1",
        'Ann gave it to,Then, Ben gave it to," Ben", Ann',
        "Then, Ann gave it to,Later, the dog ran after, Ben, Ann",
        "It cost 1,000 pounds or,It cost 2,000 pounds or, one, two",
        "After Ann and Ben left, Ben gave it to,After Ann and Ben left, Ann gave it to, Ann, Ben",
        "1, 2, 3,2, 3, 4, 4, 5",
        "Paris, France is in,Tokyo, Japan is in,Europe,Asia",
        "然后,小明把那本书给了,然后,小红把那本书给了,小红,小明",
    ],
)
def test_a_row_that_spills_into_unused_columns_is_refused(row, saved):
    with pytest.raises(InputError, match=r"row 3: .* needs double quotes"):
        read(saved(f"{SPARE}Ann gave it to,Ben gave it to, Ben, Ann,t1,ok\n{row}\n"))


@pytest.mark.parametrize(
    "row",
    [
        "The capital of France is,My favourite dish is called, Paris, pizza,t1,ok,x",
        "walking,talking, walked, talked,verbs,ok,x",
        "red fox,blue dog, red fox, blue dog,copy,ok,x",
        "The author by the keys, The authors by the keys, is, are, singular, ok",
        '"Then"," Ann gave it to",Then, Ben gave it to, Ben, Ann',
    ],
)
def test_a_sound_row_with_unlike_prompts_is_read(row, saved):
    assert read(saved(SPARE + row)) == [row.replace('"', "").split(",")[:4]]


def test_a_cell_that_is_too_long_is_called_that_in_every_format(saved):
    row = ["a " * 65_537, "b", "c", "d"]
    many = ["a", "b", [f"answer {i}" for i in range(20_000)], "d"]
    as_json = (json.dumps(dict(zip(HEADER, each, strict=True))) for each in (row, many))
    for text in (table([HEADER, row]), table([HEADER, row], delimiter="\t"), *as_json):
        with pytest.raises(InputError, match=r"row \d: .* over the limit of 131,072 characters$"):
            read(saved(text))
    with pytest.raises(InputError, match=r"row 2: .* a double quote may never be closed"):
        read(saved(TOP + '"' + "a,b,c,d\n" * 20_000))


def test_deep_json_and_a_list_of_escaped_quotes_are_refused(saved):
    with pytest.raises(InputError, match="nested too deeply"):
        read(saved('[{"a":' * 100_000))
    # This would take minutes if each escaped quote began a search to the end of the cell.
    row = {"clean": "a", "corrupt": "b", "answers": '["' + r"\"" * 60_000 + "]", "wrong": "d"}
    with pytest.raises(InputError, match="looks like a list"):
        PairSource([row])
