"""A search in a pretrained model says how long it will take, before it starts."""

import pytest

import probes
from circuits.support.progress import Progress


class SearchStarted(Exception):
    pass


@pytest.mark.pretrained
@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_the_forecast_comes_before_the_search(level, monkeypatch):
    forecasts, start_step = [], Progress.step

    def step(self, name, share=1):
        if name == "searching":
            raise SearchStarted
        start_step(self, name, share)

    monkeypatch.setattr(Progress, "step", step)
    monkeypatch.setattr(Progress, "expect", lambda self, seconds: forecasts.append(seconds))
    with pytest.raises(SearchStarted):
        probes.find_circuit("pythia-70m", task="agreement", examples=16, level=level)
    (seconds,) = forecasts
    assert seconds > 0
