"""What the auditor makes of spans, conditions and odd text. Positions are counted by hand."""

import pytest
from transformers import AutoTokenizer

from circuits import InputError
from circuits.pairs import audit
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask
from circuits.tasks.encoding import Tokenized
from probes.report.audit import audit_lines
from probes.results.study import Audit
from tests import tiny_models


@pytest.fixture(scope="module")
def pose(tmp_path_factory):
    """Each byte is a token, except that a space joins a following small letter or digit."""
    tiny_models.byte_tokenizer(folder := tmp_path_factory.mktemp("bytes"))
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def pose(rows, bos=False, most=256, **options):
        encoding = Tokenized(tokenizer, 64, bos)
        audited = audit.Auditor(encoding).audit(PairSource(rows, **options), most, seed=0)
        return PairTask(encoding, "pairs", audited)

    return pose


def row(clean, corrupt, answer=" x", wrong=" y", **more):
    return {"clean": clean, "corrupt": corrupt, "answer": answer, "wrong": wrong, **more}


@pytest.mark.parametrize(
    ("clean", "text", "positions"),
    [
        ("a cat sat", "cat", (1, 2, 3)),
        ("a cat sat", " cat sat ", (1, 2, 3, 4, 5, 6)),
        ("a cat sat", "a", (0,)),  # the whole word, not the letter in the others
        ("a b, a b", ", [a] b", (3,)),
        ("a [b] c", "[b]", (2, 3, 4)),
        ("aé猫b", "猫", (3, 4, 5)),
        (" a cat ", "cat", (1, 2, 3)),  # both spaces are tidied away first
    ],
)
@pytest.mark.parametrize("bos", [False, True])
def test_a_span_gives_its_tokens_in_both_prompts(clean, text, positions, bos, pose):
    corrupt = "z" + clean.strip()[1:]
    for column in ({"span_who": text}, {"spans": {"who": text}}):
        (pair,) = pose([row(clean, corrupt, **column)], bos).audited.pairs
        assert (
            pair.clean.spans == pair.corrupt.spans == (("who", (*(p + bos for p in positions),)),)
        )


def test_a_prompts_own_bos_is_counted_once(pose):
    (pair,) = pose([row("<|end|>a b", "<|end|>c b", span_it="b")], bos=True).audited.pairs
    assert (len(pair.clean.tokens), pair.clean.spans) == (3, (("it", (2,)),))


def test_a_span_that_cannot_be_placed_is_listed_and_costs_no_row(pose):
    texts = ["dog", "b", "", [3, 5]]
    task = pose([row(f"{i} b b", f"{i} b c", span_it=text) for i, text in enumerate(texts)])
    assert [pair.clean.spans for pair in task.audited.pairs] == [()] * 4
    (missing, missing_rows), (twice, twice_rows) = task.audited.report["kept"].items()
    assert "'it' is not in" in missing and "'it' is in the clean prompt more than once" in twice
    assert (missing_rows, twice_rows) == ([1, 4], [2])


def test_each_row_keeps_its_own_condition(pose):
    rows = [
        row("a", "b", kind="one"),
        row("b", "a", " y", " x", kind="two"),  # the mirror image of the first
        row("c", "d", kind=" one"),
        row("c", "d", kind="one"),  # an exact duplicate
        row("c", "d", " v", " w", kind=True),  # other answers
        row("c", "d", kind=None),  # a duplicate but for its condition
    ]
    task = pose(rows, group_by="Kind")
    assert task.conditions(9) == ["one", "two", "one", "true", "(blank)"]
    assert task.units(9) == [0, 0, 1, 1, 1]
    answers = [task.encoding.text(p.clean.choices[0].answers[0]) for p in task.audited.pairs]
    assert answers == [" x", " y", " x", " v", " x"]
    assert task.audited.report["dropped"] == {audit.DUPLICATE: [4]}
    assert task.audited.report["kept"] == {audit.OTHER_CONDITION: [2, 5, 6]}
    assert pose(rows).conditions(9) is None


def test_conditions_follow_their_rows_into_a_sample(pose):
    rows = [row(f"{i:02} a", f"{i:02} b", meta={"number": i}) for i in range(40)]
    task = pose(rows, most=5, group_by="meta.number")
    prompts = [task.encoding.text(pair.clean.tokens) for pair in task.audited.pairs]
    assert prompts == [f"{int(number):02} a" for number in task.conditions(5)]


def test_a_missing_column_to_group_by_is_refused():
    with pytest.raises(InputError, match=r"but not knd \(--group-by\). Did you mean .* kind\?"):
        PairSource([row("a", "b", kind="one")], group_by="knd")


def test_the_audit_names_an_assumed_encoding_and_shows_whole_characters(pose, tmp_path):
    (path := tmp_path / "pairs.csv").write_bytes(b"clean,corrupt,answer,wrong\na(,b(,\xe9,e\n")
    first, *_, last = audit_lines(Audit(**pose(path).audited.report))
    assert all(part in first for part in ("Windows-1252", "line 2 reads 'a(,b(,é,e'", "--encoding"))
    assert last == r"row 2 is scored as 'é' ('\xc3'+'\xa9') against 'e'"


def test_the_audit_shows_rows_that_are_scored_differently(pose, tmp_path):
    rows = [f"{n}a(,{n}b(,x,y" for n in range(4)] + ["4a(,4b(,y,x"]
    (path := tmp_path / "pairs.csv").write_text("\n".join(["clean,corrupt,answer,wrong", *rows]))
    assert audit_lines(Audit(**pose(path).audited.report))[-2:] == [
        "row 2 is scored as 'x' against 'y'",
        "row 6 is scored as 'y' against 'x'",
    ]


def test_an_answer_inside_a_word_gains_no_word_start_marker(tmp_path):
    tiny_models.piece_tokenizer(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    source = PairSource([row("the cat 他在北", "the dog 他在北", "京", "海")])
    (pair,) = audit.Auditor(Tokenized(tokenizer, 64, False)).audit(source, 1, 0).pairs
    assert [tokenizer.convert_ids_to_tokens(a) for (a,) in pair.clean.choices[0]] == [
        ["京"],
        ["海"],
    ]
