"""Tokens are chosen and shown as the text really is, for byte-level BPE and for SentencePiece."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from circuits.models.loading.by_name import load_subject
from circuits.tasks.encoding import Tokenized
from tests import tiny_models

TEXTS = st.text(" \nabdest.,(é京海猫🙂", min_size=1, max_size=12)


def encoding_from(folder, save):
    save(folder)
    return Tokenized(AutoTokenizer.from_pretrained(folder), 100, bos=False)


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    return encoding_from(tmp_path_factory.mktemp("pieces"), tiny_models.piece_tokenizer)


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    return encoding_from(tmp_path_factory.mktemp("bytes"), tiny_models.byte_tokenizer)


@pytest.mark.parametrize(("answer", "token"), [("京", "京"), ("ed", "ed"), (" ed", "▁ed")])
def test_an_answer_has_a_word_start_marker_only_if_it_has_a_space(pieces, answer, token):
    assert pieces.tokenizer.convert_ids_to_tokens(list(pieces.continuation(answer))) == [token]


@given(text=TEXTS)
def test_a_continuation_spells_exactly_its_text(pieces, byte_level, text):
    for encoding in (pieces, byte_level):
        tokens = encoding.continuation(text)
        assert encoding.tokenizer.decode([*encoding.ids("the"), *tokens]) == "the" + text
        assert encoding.text(tokens) == text


def test_spaces_are_shown_and_parts_of_characters_are_told_apart(pieces, byte_level):
    assert pieces.decode(pieces.ids("the cat")) == [" the", " cat"]
    for encoding in (pieces, byte_level):
        assert encoding.decode(encoding.continuation("猫")) == [r"\xe7", r"\x8c", r"\xab"]


def test_a_logit_without_a_token_is_shown_by_its_number(byte_level):
    assert byte_level.decode([383]) == ["<token 383>"]


@pytest.mark.parametrize("family", ["llama", "gemma"])  # one is converted and one is bridged
@pytest.mark.parametrize(
    ("bos", "eos", "expected"), [(True, True, "BOS"), (False, True, "EOS"), (False, False, None)]
)
def test_the_first_token_is_called_what_it_is(tmp_path, family, bos, eos, expected):
    tokenizer = partial(tiny_models.byte_tokenizer, bos=bos, eos=eos)
    tiny_models.save_model(tmp_path, family, tokenizer, **tiny_models.GROUPED)
    subject = load_subject(str(tmp_path))
    assert subject.tokenized(None).first_token == expected
    assert subject.tokenized(False).first_token is None
