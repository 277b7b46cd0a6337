import pytest

from tests.trainers.forked import blank_picture


@pytest.fixture(scope="module", autouse=True)
def no_picture():
    """Drawing the curves takes longer than a tiny run does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainers.summary.draw_curves", blank_picture)
        yield
