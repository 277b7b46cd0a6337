"""The time left, on simulated jobs whose true length is known."""

from itertools import pairwise

import pytest

from circuits.support.countdown import Countdown
from circuits.support.progress import PartOf, show_progress


def readings(stretches, forecast=None):
    """One for each second. A stretch is its share, its seconds and its number of passes."""
    now, start, found = 0, 0.0, []
    countdown = Countdown(lambda: now)
    if forecast:
        countdown.expect(forecast, after=0)
    for share, seconds, passes in stretches:
        countdown.enter(start, start := start + share)
        for second in range(1, seconds + 1):
            now += 1
            if passes:
                countdown.report((second * passes - 1) % seconds / seconds + 1 / seconds)
            found.append(countdown.read())
    return found


def errors(found):
    """As shares of the whole job."""
    return [abs(x.seconds_left - (len(found) - at)) / len(found) for at, x in enumerate(found, 1)]


def test_a_steady_job_is_timed_from_its_first_report():
    assert max(errors(readings([(1, 200, 1)]))) < 0.01


@pytest.mark.parametrize("passes", [0, 3, 20])
def test_a_step_of_many_passes_or_none_neither_jumps_nor_stalls(passes):
    found = readings([(0.25, 100, 1), (0.5, 200, passes), (0.25, 100, 1)])
    assert max(errors(found)) < 0.15
    assert max(abs(a.seconds_left - b.seconds_left) for a, b in pairwise(found)) < 6
    assert all(a.done < b.done for a, b in pairwise(found[::25]))


def test_a_forecast_serves_at_once_and_gives_way_to_the_clock():
    found = readings([(0.1, 40, 1)] * 10, forecast=200)
    assert found[0].seconds_left == pytest.approx(200, rel=0.05)
    assert max(errors(found)[200:]) < 0.1


def test_steps_that_an_earlier_run_finished_do_not_count_as_fast():
    assert max(errors(readings([(0.8, 0, 0), (0.2, 100, 1)]))) < 0.01


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(20, None), (70, "a minute"), (500, "8 minutes"), (1900, "30 minutes"), (9100, "2.5 hours")],
)
def test_only_a_long_job_is_announced(seconds, said, capsys):
    with show_progress() as progress:
        progress.expect(seconds)
    assert capsys.readouterr().err == (f"this should take about {said}\n" if said else "")


def test_a_parts_forecast_is_scaled_up_to_the_whole_and_made_once(capsys):
    with show_progress() as whole:
        whole.step("scan", 0.2)
        for _ in range(2):
            PartOf(PartOf(whole, "", 0.8), "", 0.5).expect(120)
    assert capsys.readouterr().err == "scan\nthis should take about 4 minutes\n"
