import gc
import signal

import pytest
from hypothesis import settings

from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or else every full collection walks through all of torch and transformers


@pytest.fixture(scope="module", autouse=True)
def explanations_only_where_asked(request):
    """Explaining takes longer than a tiny search, so a file asks for it: `EXPLAINED = True`."""
    from circuits.support.errors import Unavailable

    def left_out(*arguments):
        raise Unavailable("this test does not look at it")

    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "EXPLAINED", False):
            patch.setattr("probes.search.pipeline.explain", left_out)
        yield


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random Hugging Face checkpoint with a tokenizer of its own. Needs no download."""
    return support.save_tiny_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def no_figures(monkeypatch):
    """Reports get blank figures. Drawing the real ones takes longer than a tiny scan does."""
    from probes.report.figures.export import Exported

    def blank(name, chart, topic):
        return Exported(name, chart.title, chart.note, file="<svg/>")

    monkeypatch.setattr("probes.report.page.export", blank)


@pytest.fixture(scope="session")
def pythia_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("EleutherAI/pythia-160m")
