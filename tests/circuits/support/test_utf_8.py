"""Valid UTF-8 is read as it was written, however many symbols it has."""

from hypothesis import example, given
from hypothesis import strategies as st

from circuits.pairs.decoding import decoding_of


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
@example("clean,corrupt,answer,wrong_answer\nred→rouge cat→,rouge→red dog→,chat,chien\n")
def test_no_other_encoding_is_guessed(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("text") / "pairs.csv"
    path.write_bytes(text.encode())
    assert decoding_of(path) == ("utf-8", False, None)
