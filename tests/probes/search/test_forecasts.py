"""A search in a pretrained model says how long it will take, before it starts."""

import pytest

import probes
from circuits.support.progress import Progress

PAIRS = [
    {"clean": f"{x} {y} 1", "corrupt": f"{y} {x} 2", "answer": f" {x}", "wrong_answer": f" {y}"}
    for x in "abcd"
    for y in "efgh"
]


class SearchStarted(Exception):
    pass


@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_the_forecast_comes_before_the_search(level, tiny_folder, monkeypatch):
    forecasts, start_step = [], Progress.step

    def step(self, name, share=1):
        if name == "searching":
            raise SearchStarted
        start_step(self, name, share)

    monkeypatch.setattr(Progress, "step", step)
    monkeypatch.setattr(Progress, "expect", lambda self, seconds: forecasts.append(seconds))
    with pytest.raises(SearchStarted):
        probes.find_circuit(tiny_folder, pairs=PAIRS, level=level, metric="kl")
    (seconds,) = forecasts
    assert seconds > 0
