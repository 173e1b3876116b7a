import pytest

from circuits.fitting.rollouts.values import Rollouts
from circuits.importance.summary import summary_tables
from circuits.importance.trajectory import Importance
from circuits.solution import Solution
from circuits.viz.values import save_values_page

pytestmark = pytest.mark.slow
ODD = "<s>$x$ </script> %{y}"


def result(wins):
    solution = Solution(ODD, ("= 4", ODD, "Answer: 5"), reference="4")
    answers = tuple(("4",) * won + ("5",) * (50 - won) for won in wins)
    return Importance.of(Rollouts(solution, answers, 0.8))


def test_the_figure_has_the_values_their_intervals_and_the_consequential_steps():
    _, values, drops = result([40, 45, 0, 0]).figure().data
    assert values.y == (0.8, 0.9, 0, 0)
    assert round(values.error_y.array[-1], 3) == 0.071
    assert (drops.x[:2], drops.y[:2]) == ((0, 1), (0.9, 0))


def test_the_page_draws_offline_and_shows_text_as_typed(page, tmp_path):
    results = [result([40, 45, 0, 0]), result([])]
    save_values_page(results, summary_tables(results), tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    for selector in (".gtitle", ".annotation-text"):
        assert page.locator(selector).first.text_content() == ODD
    assert page.locator("td", has_text=ODD).count() == 5  # two names, and three steps
    assert page.locator("td", has_text="not read").count() == 3
