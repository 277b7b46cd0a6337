"""Prompts in a chat template. Hugging Face's tokens for the conversation are the reference."""

import json
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import probes
from circuits import InputError, Prompt, TextTask
from circuits.chat import Chat
from circuits.models.loading.by_name import load_subject
from circuits.pairs.audit import Auditor
from circuits.pairs.source import PairSource
from circuits.tasks.encoding import Tokenized
from probes.report.cautions import run_warnings
from probes.study.options import PromptOptions
from probes.study.provenance import provenance
from tests import tiny_models

TURNS = "{% for m in messages %}[{{ m.role }}]\n{{ m.content FILTER }}\n{% endfor %}"
GENERATION = "{% if add_generation_prompt %}[assistant]\n{% endif %}"
TEMPLATES = {
    "bos, and trims": "{{ bos_token }}" + TURNS.replace("FILTER", "| trim") + GENERATION,
    "no bos": TURNS.replace("FILTER", "") + GENERATION,
    "spaces, as llama 2": "{{ bos_token }}{% for m in messages %}"
    "{{ ' ' + m.content if m.role == 'assistant' else '[I] ' + m.content + ' [/I]' }}{% endfor %}",
}
NAMES = "abcdefgh"
ROWS = [
    {"clean": f"so {a} and {b} met {b}", "corrupt": f"so {a} and {b} met {a}"}
    | {"answer": f" {a}", "wrong_answer": f" {b}"}
    for a in NAMES
    for b in NAMES
    if a < b
]


def chat_tokenizer(folder, template="bos, and trims", save=tiny_models.byte_tokenizer):
    save(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATES[template]
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.save_model(tmp_path_factory.mktemp("chat"), "llama", chat_tokenizer)


@pytest.fixture(scope="module")
def model(folder):
    return load_subject(str(folder))


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return [
        chat_tokenizer(tmp_path_factory.mktemp("tokenizer"), template, save)
        for template in TEMPLATES
        for save in (tiny_models.byte_tokenizer, tiny_models.piece_tokenizer)
    ]


def conversation(tokenizer, prompt, reply=None, system=None):
    turns = {"system": system, "user": prompt, "assistant": reply}
    messages = [{"role": role, "content": text} for role, text in turns.items() if text is not None]
    how = {"add_generation_prompt" if reply is None else "continue_final_message": True}
    return tuple(tokenizer.apply_chat_template(messages, **how)["input_ids"])


@given(
    lead=st.sampled_from(["", " ", "\n", "é "]),
    end=st.sampled_from(["", "?", " ", "\n"]),
    system=st.sampled_from([None, "be brief, cat"]),
    reply=st.sampled_from(["", "it is", "it is "]),
    answer=st.sampled_from(["dog", " dog"]),
)
def test_prompt_answer_and_span_are_as_in_the_whole_conversation(
    tokenizers, lead, end, system, reply, answer
):
    prompt = f"{lead}we saw the cat{end}"
    row = {"clean": prompt, "corrupt": prompt.replace("we saw", "saw we"), "span_pet": "cat"}
    source = PairSource([row | {"answer": answer, "wrong_answer": "x"}])
    for tokenizer in tokenizers:
        encoding = Tokenized(tokenizer, 200, None, Chat(system, reply))
        whole = conversation(tokenizer, prompt, f"{reply.strip()} dog".lstrip(), system)
        pieces = [f"{lead}we saw the", " cat", end]
        assert encoding.encode([*pieces, " dog"], answered=1).tokens == whole
        assert encoding.text([whole[at] for at in encoding.covering(pieces)[1]]) == " cat"
        try:
            clean = Auditor(encoding).audit(source, 1, 0).pairs[0].clean
        except InputError as error:  # the words that were swapped have other tokens
            assert "unequal token length" in str(error)
            continue
        assert clean.tokens + clean.choices[0].answers[0] == whole
        pet = dict(clean.spans)["pet"]
        assert encoding.text([whole[at] for at in pet]).strip() == "cat"
        assert "we saw the" in encoding.text(whole[: pet[0]])
        assert encoding.written(clean.prompt).strip() == prompt.strip()


@pytest.mark.parametrize("bos", [None, True])
def test_there_is_one_bos_even_if_the_prompt_has_its_own(tokenizers, bos):
    tokenizer = tokenizers[0]
    tokens = Tokenized(tokenizer, 200, bos, Chat()).typed(tokenizer.bos_token + "hi")
    assert tokens == conversation(tokenizer, "hi")
    assert tokens.count(tokenizer.bos_token_id) == 1


def test_a_template_without_a_bos_gets_one_only_on_request(tokenizers):
    tokenizer = tokenizers[2]
    unset, asked = (Tokenized(tokenizer, 200, bos, Chat()).typed("hi") for bos in (None, True))
    assert unset == conversation(tokenizer, "hi")
    assert asked == (tokenizer.bos_token_id, *unset)


def test_a_study_scores_what_hugging_face_gives(model, folder):
    study = probes.Study(model, pairs=ROWS[:3], chat=True, system_prompt="be brief")
    original, tokenizer = tiny_models.hugging_face(folder), AutoTokenizer.from_pretrained(folder)
    expected = []
    for prompt in study.prompts:
        _, first, _, second, *_ = prompt.split()
        with torch.no_grad():
            tokens = torch.tensor([conversation(tokenizer, prompt, system="be brief")])
            logits = original(tokens).logits[
                0, -1, tokenizer.convert_tokens_to_ids([first, second])
            ]
        expected.append(float(logits[0] - logits[1]))
    assert study.intact.mean == pytest.approx(sum(expected) / 3, abs=1e-4)
    assert sorted(study.prompts) == [row["clean"] for row in ROWS[:3]]
    typed = study.patch("L0MLP", source=study.corrupt_prompts)
    assert typed.mean == pytest.approx(study.patch("L0MLP").mean)


def test_an_answers_copy_in_the_prompt_is_a_place_though_it_has_a_space_there(model):
    row = {"clean": "so x and z met z", "corrupt": "so x and z met x"}
    study = probes.Study(model, pairs=[row | {"answer": "x", "wrong_answer": "z"}], chat=True)
    (example,) = study.places_of_pairs.examples
    spans = dict(example.spans)
    assert [study.tokens[0][at] for at in spans["answer"] + spans["wrong answer"]] == [" x", " z"]


class Echo(TextTask):
    def pair(self, rng):
        words = rng.permutation(list(NAMES))[:2]
        return tuple(Prompt(["say", f" {x}"], f" {x}", spans={"word": [1]}) for x in words)


def test_text_tasks_and_template_files_keep_their_places(model, tmp_path):
    file = tmp_path / "echo.toml"
    file.write_text(
        'templates = ["say {word} not {other}"]\nanswer = " {word}"\nwrong_answer = " {other}"\n'
        f"[slots]\nword = {[*NAMES]}\nother = {[*NAMES]}"
    )
    for task in (Echo(), file):
        study = probes.Study(model, task, chat=True, examples=8)
        for prompt, example in zip(study.prompts, study.first_family.clean, strict=True):
            word, (at,) = prompt.split()[1], dict(example.spans)["word"]
            whole = conversation(model.tokenizer, prompt, word)
            assert (*example.tokens, example.targets[0].answer) == whole
            assert model.tokenizer.decode(whole[at]) == f" {word}"


def test_a_sum_is_the_assistants_reply(model):
    example = model.pose("addition", chat=Chat()).example([(3, 4), (1, 1), (2, 5)])
    text = model.tokenizer.decode(example.tokens)
    assert text.endswith("2 1 3 + 5 1 4 =\n[assistant]\n7 2 7")
    assert [model.tokenizer.decode(x.answer) for x in example.targets] == ["7", " 2", " 7"]
    assert example.targets[0].rival == model.tokenizer.convert_tokens_to_ids("8")


def test_a_report_says_when_the_template_is_not_applied(model):
    def warned(**flags):
        run = provenance(probes.Study(model, pairs=ROWS[:1], **flags), PromptOptions(), "")
        return any("chat template" in warning for warning in run_warnings(run))

    assert warned()
    assert not warned(reply_start="it is")


@pytest.mark.slow
def test_a_stored_circuit_is_posed_its_prompts_as_it_was_found(model, tmp_path, no_figures):
    hand_made = probes.Circuit(["embed -> L0H0.V", "L0H0 -> logits"])
    evaluate = partial(probes.find_circuit, model, pairs=ROWS, metric="kl")
    evaluate(evaluate=hand_made, system_prompt="be brief", reply_start="it is").save(tmp_path)
    chat = {"system_prompt": "be brief", "reply_start": "it is"}
    for name in ("circuit.json", "mib.json"):
        assert json.loads((tmp_path / name).read_text())["chat"] == chat
    assert "system prompt" in (tmp_path / "report.html").read_text()
    assert probes.Results.load(tmp_path)["run"]["chat"] == chat
    assert evaluate(evaluate=tmp_path)["run"]["chat"] == chat
    assert evaluate(evaluate=tmp_path, reply_start="")["run"]["chat"] == chat | {"reply_start": ""}
    assert "chat" not in evaluate(evaluate=tmp_path, chat=False)["run"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"chat": True, "bos": False}, "starts with the BOS token"),
        ({"chat": False, "reply_start": "so"}, "--reply-start or --no-chat"),
        ({"chat": True, "task": "induction"}, "no question to ask"),
        ({"chat": True, "pairs": [ROWS[0] | {"clean": "a\n[assistant]\n"}]}, "row 1: .* already"),
    ],
)
def test_what_cannot_be_a_chat_is_refused(model, flags, said):
    with pytest.raises(InputError, match=said):
        probes.Study(model, **flags)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('System role not supported') }}", "System role not supported"),
        ("{{ messages[-1].content }}:", "leaves it out"),
        ("{% for m in messages %}{{ m.content | replace('hi', 'ho') }}:{% endfor %}", "rewrites"),
    ],
)
def test_a_template_that_cannot_hold_the_conversation_is_refused(folder, template, said):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template
    with pytest.raises(InputError, match=said):
        Tokenized(tokenizer, 200, None, Chat("be brief")).typed("hi")


def test_a_template_that_writes_the_date_gives_the_same_prompt_on_any_day(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }} {{ messages[-1].content }}:"
    assert (
        tokenizer.decode(Tokenized(tokenizer, 200, None, Chat()).typed("hi")) == "26 Jul 2024 hi:"
    )


@pytest.mark.pretrained
def test_a_real_template():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for reply in ("", "It is"):
        encoded = Tokenized(tokenizer, 200, None, Chat(None, reply)).encode(["Where?", " Paris"], 1)
        assert encoded.tokens == conversation(tokenizer, "Where?", f"{reply} Paris".strip())
