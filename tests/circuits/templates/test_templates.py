"""Template files, read by a tokenizer whose tokens can be counted by eye."""

import json
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from circuits import ARTIFACTS, InputError
from circuits.tasks.encoding import Tokenized
from circuits.tasks.template_names import SHIPPED
from circuits.templates.source import TemplateSource
from probes.report.audit import audit_lines
from probes.results.study import Audit

GIVING = """
templates = ["When {order} got to the {place}, {S} gave a key to", "Then {order} left the {place}. {S} waved to"]
answer = " {IO}"
wrong_answer = " {S}"

[slots]
IO = ["Ann", "Ben", "Cara"]
S = ["Ann", "Ben", "Cara"]
order = ["{IO} and {S}", "{S} and {IO}"]
place = ["park", "store"]
"""  # noqa: E501
TOKEN = r" ?[A-ZÀ-Þ]?[a-zß-ÿ]+| ?[0-9]{1,2}| ?[^ ]| "
"""A word with its space, or two digits. A capital starts a new token: "JoAnn" is two."""


def encoding_for(text):
    found = {token.strip() for token in re.findall(TOKEN, text)} | {f"{n:02}" for n in range(100)}
    words = sorted({gap + word + end for word in found for gap in ("", " ") for end in ("", "s")})
    vocabulary = {word: i for i, word in enumerate(["<end>", "<unknown>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(TOKEN), "isolated")
    tokenizer.decoder = decoders.Fuse()
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<end>")
    return Tokenized(wrapped, 64, bos=False)


@pytest.fixture(scope="module")
def pose(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "giving.toml"

    def pose(text, count=1000, seed=0, hold_back=False, saved=None, **options):
        path.write_bytes(saved or text.encode())
        source = TemplateSource(str(path), **options)
        return source.pose(encoding_for(text), count, seed, hold_back=hold_back)

    return pose


def shipped(name):
    return (ARTIFACTS / f"{name}.toml").read_text()


def written(templates, answer, wrong_answer, **slots):
    keys = {"templates": templates, "answer": answer, "wrong_answer": wrong_answer}
    above, below = ([f"{k} = {json.dumps(x)}" for k, x in each.items()] for each in (keys, slots))
    return "\n".join([*above, "[slots]", *below])


def prompts(task):
    text = task.encoding.text
    return [(text(pair.clean.tokens), text(pair.corrupt.tokens)) for pair in task.audited.pairs]


def places(task, example):
    text = task.encoding.text
    return {name: text([example.tokens[i] for i in at]).strip() for name, at in example.spans}


def answers(task, example):
    return [[task.encoding.text(answer) for answer in side] for side in example.choices[0]]


def test_every_filling_comes_once_and_its_twin_repeats_the_other_name(pose):
    task, names = pose(GIVING), ["Ann", "Ben", "Cara"]
    sentences = [
        "When {} and {} got to the {}, {} gave a key to",
        "Then {} and {} left the {}. {} waved to",
    ]
    expected = [
        (sentence.format(a, b, place, giver), sentence.format(a, b, place, other))
        for sentence in sentences
        for a in names
        for b in names
        for place in ("park", "store")
        for giver, other in ((a, b), (b, a))
        if a != b
    ]
    assert sorted(prompts(task)) == sorted(expected)
    assert len(set(task.audited.units)) == len(expected) / 2  # mirror images count once
    assert len(set(pose(GIVING, 24).audited.units)) == 24  # and so are drawn last


def test_slots_are_places_and_variables(pose):
    task = pose(GIVING)
    row = [clean for clean, _ in prompts(task)].index(
        "Then Ben and Ann left the park. Ben waved to"
    )
    pair = task.audited.pairs[row]
    spans = ("S", (1,)), ("IO", (3,)), ("place", (6,)), ("S#2", (8,))
    assert pair.clean.spans == pair.corrupt.spans == spans
    assert answers(task, pair.clean) == [[" Ann"], [" Ben"]]
    same = {"template": "Then {order} left the {place}. {S} waved to", "place": "park"}
    assert pair.clean.values == same | {"IO": "Ann", "S": "Ben", "order": "{S} and {IO}"}
    assert pair.corrupt.values == same | {"IO": "Ben", "S": "Ann", "order": "{IO} and {S}"}


@settings(max_examples=20)
@given(
    names=st.lists(
        st.sampled_from(["Al", "Bo", "Cy", "JoAnn", "McCoy", "LeRoy"]), min_size=4, unique=True
    ),
    things=st.lists(
        st.sampled_from(["pen", "red cup", "big old hat", "key"]), min_size=2, unique=True
    ),
    start=st.sampled_from(["", " ", "  ", "So ", "{{ ", "\n"]),
    end=st.sampled_from(["", " "]),
    seed=st.integers(0, 99),
)
def test_places_hold_their_words_in_both_prompts(pose, names, things, start, end, seed):
    template = start + "{order} saw a {thing}, so {S} gave it to" + end
    order = ["{IO} and {S}", "{S} and {IO}"]
    text = written([template], " {IO}", " {S}", IO=names, S=names, order=order, thing=things)
    task = pose(text, 12, seed)
    for pair in task.audited.pairs:
        own, twin = pair.clean.values, pair.corrupt.values
        assert own["IO"] != own["S"] == twin["IO"] != twin["S"]
        slots = {name: name.removesuffix("#2") for name in ("IO", "S", "thing", "S#2")}
        assert places(task, pair.clean) == {name: own[slot] for name, slot in slots.items()}
        assert sorted(places(task, pair.corrupt).values()) == sorted(map(twin.get, slots.values()))


def test_a_seed_settles_the_prompts(pose):
    assert prompts(pose(GIVING, 10)) == prompts(pose(GIVING, 10)) != prompts(pose(GIVING, 10, 1))


def test_fields_give_answers_and_conditions(pose):
    task = pose(shipped("agreement"), 40, group_by="attractor.number")
    for pair, condition in zip(task.audited.pairs, task.conditions(40), strict=True):
        own, twin = places(task, pair.clean), places(task, pair.corrupt)
        plural = own["noun"].endswith("s")
        assert answers(task, pair.clean) == [[" is"], [" are"]][:: -1 if plural else 1]
        assert twin == own | {"noun": own["noun"][:-1] if plural else own["noun"] + "s"}
        assert condition == ("plural" if own["second_noun"].endswith("s") else "singular")


def test_a_comparison_gives_a_set_of_answers(pose):
    task = pose(shipped("greater-than"), 8)
    for pair in task.audited.pairs:
        own = places(task, pair.clean)
        right, wrong = ([*map(int, side)] for side in answers(task, pair.clean))
        year = int(own["year"])
        assert (right, wrong) == ([*range(year + 1, 100)], [*range(year + 1)])
        assert places(task, pair.corrupt) == own | {"year": "00"}


def test_doubled_braces_are_text(pose):
    assert (
        prompts(pose(GIVING.replace("When", "{{S}}").replace("Then", "{{S}}")))[0][0][:3] == "{S}"
    )


def test_a_word_that_breaks_the_alignment_is_left_out_and_listed(pose):
    task = pose(GIVING.replace('"Cara"', '"Cara", "JoAnn"'))
    assert sorted(prompts(task)) == sorted(prompts(pose(GIVING)))
    assert audit_lines(Audit(**task.audited.report))[0].startswith(
        "left out of IO: 'JoAnn' (another number"
    )


def test_a_template_that_forgets_the_answers_slot_is_listed(pose):
    task = pose(GIVING.replace("Then {order}", "Then {S}"))
    (rows,) = task.audited.report["kept"].values()
    assert rows == task.row_numbers(i for i, (x, _) in enumerate(prompts(task)) if x[:4] == "Then")
    assert not pose(GIVING).audited.report["kept"]


def test_a_search_gets_no_template_or_word_that_is_held_back(pose):
    task = pose(shipped("ioi"), 96, hold_back=True)
    assert (len(set(task.audited.units)), len(set(task.unseen.audited.units))) == (96, 48)
    seen, unseen = (
        {
            value
            for pair in each.audited.pairs
            for x in (pair.clean, pair.corrupt)
            for value in x.values.values()
        }
        for each in (task, task.unseen)
    )
    assert seen & unseen == {"{IO} and {S}", "{S} and {IO}"}
    assert "held back from the search: 4 templates and 16 words" in audit_lines(
        Audit(**task.audited.report)
    )
    other = pose(shipped("ioi"), 16, seed=1, hold_back=True).audited.report["templates"]
    assert other["held_back"] == task.audited.report["templates"]["held_back"]


def test_nothing_is_held_back_unasked_or_from_a_small_file(pose):
    assert pose(shipped("ioi"), 16).unseen is None
    assert pose(GIVING, hold_back=True).unseen is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_reads_alike_however_it_was_saved(pose, encoding, ending):
    text = GIVING.replace("store", "café").replace("Cara", "Zoë")
    task = pose(text, saved=text.replace("\n", ending).encode(encoding))
    assert "Then Zoë and Ann left the café. Zoë waved to" in dict(prompts(task))
    assert ("Windows-1252" in audit_lines(Audit(**task.audited.report))[0]) == (
        encoding == "cp1252"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("the {place},", "the {plase},", "unknown slot 'plase'. Did you mean 'place'?"),
        ("the {place},", "the {place.size},", "unknown field 'place.size'"),
        ('"park"', '"{order}", "{place}"', "a circle of slots: place holds place"),
        ("the {place},", "the {place,", "brace"),
        ("the {place},", "the {},", "braces that name no slot"),
        ("the {place},", "the {place:>},", "only answer and wrong_answer may hold a comparison"),
        ("wrong_answer", "wrong_anser", "Did you mean 'wrong_answer'?"),
        ('answer = " {IO}"', "", "the key answer is missing"),
        ('["park", "store"]', "[]", "the slot place is empty"),
        ('["park", "store"]', '"park"', "the slot place must be a list"),
        ('"park"', '{ size = "big" }', "value 1 of the slot place lacks the field text"),
        ('"park"', "“park”", "(at line 10, column 10), where it reads '“"),
        ("When", "if { x }", "Double a brace that is text"),
        ("place = ", "template = ", "no slot may be named template"),
        (', "Ben", "Cara"', "", "the slots IO and S have too few words"),
        ('wrong_answer = " {S}"', 'wrong_answer = " {IO}"', "a wrong answer that differ"),
        ('wrong_answer = " {S}"', 'wrong_answer = " it"', "another whose answer is ' it'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, old, new, message):
    (path := tmp_path / "giving.toml").write_text(GIVING.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=re.escape(message)) as error:
        TemplateSource(str(path))
    assert str(error.value).startswith(f"{path}: ") and "\n" not in str(error.value)


def test_too_few_prompts_are_counted(pose):
    with pytest.raises(InputError, match="too few distinct prompts: 49 are needed, and it has 48"):
        pose(GIVING, examples=49)


@given(
    at=st.integers(0, len(GIVING)),
    cut=st.integers(0, 9),
    typed=st.text('{}[]".:,=S \n', max_size=3),
)
def test_a_slip_of_the_hand_is_read_or_refused(pose, at, cut, typed):
    try:
        assert pose(GIVING[:at] + typed + GIVING[at + cut :], 8).audited.pairs
    except InputError as error:
        assert "\n" not in str(error)


def test_the_wheel_has_every_shipped_file():
    setup = tomllib.loads((ARTIFACTS.parent / "pyproject.toml").read_text())["tool"]["setuptools"]
    packed = {x for glob in setup["package-data"]["circuits.shipped"] for x in ARTIFACTS.glob(glob)}
    assert {x.stem for x in packed if x.suffix == ".toml"} == set(SHIPPED)
    assert "circuits.templates" in setup["packages"]
