import pytest


@pytest.fixture(scope="module")
def no_picture():
    """Drawing the curves takes longer than a tiny run does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainers.summary.draw_curves", lambda *arguments: repr(arguments).encode())
        yield
