import math
import random
import statistics

import pytest

from retentia.orchestration.errors import UsageError
from retentia.orchestration.sweeps.ranking import Standing, pareto_front, ranked
from retentia.orchestration.sweeps.schema import PruneSection, Range, SearchSection
from retentia.orchestration.sweeps.studies import Pruning, Sampling

SPEC = """
vars: {x: 1, y: 1, seed: 0}
stages:
  a: {uses: mine:f, with: {x: "${vars.x}", y: "${vars.y}", seed: "${vars.seed}"}}
sweep: """
AIM = "objectives: {a.loss: min}"


@pytest.fixture(autouse=True)
def stages(project):
    project.write_stages("mine", "@stage\ndef f(ctx, *, x: float, y: int, seed: int): ...")


def values(sweep):
    return [tuple(trial.steps["a"].options.values.values()) for trial in sweep.opening]


def test_a_grid_is_the_product_of_its_axes_and_seeds(campaign):
    sweep = campaign(SPEC + "{grid: {vars.x: [1, 2], stages.a.with.y: [3, 4]}, seeds: [7, 8]}")
    assert values(sweep) == [(x, y, seed) for x in (1, 2) for y in (3, 4) for seed in (7, 8)]


def test_zipped_keys_advance_together(campaign):
    sweep = campaign(SPEC + "{grid: {vars.x: [1, 2], vars.y: [3, 4]}, zip: [[vars.x, vars.y]]}")
    assert values(sweep) == [(1, 3, 0), (2, 4, 0)]


def test_a_grid_value_may_be_a_mapping_or_refer_to_a_swept_key(campaign):
    grid = '{grid: {vars.y: [5, 6], stages.a.with: [{x: 9}, {x: "${vars.y}"}]}}'
    assert values(campaign(SPEC + grid)) == [(9, 5, 0), (5, 5, 0), (9, 6, 0), (6, 6, 0)]
    assert campaign(SPEC + grid).opening[1].swept["stages.a.with"] == {"x": 5}


def test_the_command_line_can_change_or_give_a_grid(campaign):
    sweep = campaign(SPEC + "{grid: {vars.x: [1]}}", "sweep.grid.vars.x=[2, 3]", "vars.y=4")
    assert values(sweep) == [(2, 4, 0), (3, 4, 0)]
    assert sweep.opening[0].overrides == {"vars.y": 4, "vars.x": 2}
    assert len(campaign(SPEC.removesuffix("sweep: "), "sweep.seeds=[1, 2]").opening) == 2
    with pytest.raises(UsageError, match=r"Override 'sweep\.grid\.vars\.x' instead"):
        campaign(SPEC + "{grid: {vars.x: [1]}}", "vars.x=2")


def search(space, more=""):
    return f"{{{AIM}, search: {{trials: 2, space: {{{space}}}{more}}}}}"


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("", "has no 'sweep'"),
        ("{gird: {}}", "spec.yaml:4: .* Did you mean 'grid'"),
        ("{grid: {vars.xx: [1]}}", "spec.yaml:4: .* Did you mean 'vars.x'"),
        ("{grid: {x: [1]}}", "Did you mean 'vars.x'"),
        ("{grid: {vars.x: []}}", "one or more values"),
        ("{grid: {vars.x: 1}}", "one or more values"),
        ("{grid: {vars.y: [1, 2.5]}}", "spec.yaml:4: option 'y'"),
        ("{grid: {vars.x: [1], vars.y: [1, 2]}, zip: [[vars.x, vars.y]]}", "equally many"),
        ("{grid: {vars.x: [1]}, zip: [[vars.x, vars.z]]}", "not in the grid"),
        ("{seeds: [1, 1]}", "occurs twice"),
        ("{seeds: [1], grid: {vars.seed: [2]}}", "swept and a seed"),
        ("{seeds: [1], objectives: {b.loss: min}}", "STAGE.METRIC"),
        ("{seeds: [1], objectives: {a.loss: low}}", "each min or max"),
        ("{seeds: [1], test: {with: {vars.x: 2}}}", "needs 'objectives"),
        (f"{{seeds: [1], {AIM}, test: {{with: {{vars.z: 2}}}}}}", "has no 'vars.z'"),
        (f"{{seeds: [1], {AIM}, test: {{with: {{vars.x: 2}}, per: [vars.y]}}}}", "not swept"),
        (f"{{grid: {{vars.x: {[*range(400)]}, vars.y: {[*range(400)]}}}}}", "160,000 trials"),
        (f"{{seeds: [1], {AIM}, test: {{with: {{vars.x: 1.0}}}}}}", "change nothing"),
        ("{seeds: [1, 2], grid: {stages.a.with.seed: [0]}}", "no stage uses 'vars.seed'"),
        (f"{{seeds: [1], {AIM}, test: {{per: []}}}}", "other values in 'with', or other 'seeds'"),
        (f"{{grid: {{vars.x: [1]}}, {AIM}, test: {{seeds: [1]}}}}", "Give 'seeds: .0.'"),
        (f"{{seeds: [1], {AIM}, test: {{seeds: [2, 2]}}}}", "occurs twice"),
        (f"{{seeds: [1], {AIM}, test: {{seeds: [1]}}}}", "change nothing"),
        (f"{{grid: {{vars.x: [1, 2]}}, {AIM}, widen: vars.y}}", "must be in the grid"),
        (f"{{grid: {{vars.x: [0, 2]}}, {AIM}, widen: vars.x}}", "numbers above zero"),
        ("{grid: {vars.x: [1, 2]}, widen: vars.x}", "needs 'objectives"),
        (search("vars.x: [1, 2]"), "must be {uniform"),
        (search("vars.x: {log: [0, 1]}"), "above zero"),
        (search("vars.x: {uniform: [2, 1]}"), "lower first"),
        (search("vars.y: {uniform: [1, 3]}"), "valid integer"),
        (search("vars.y: {choice: [1, 2, x]}"), "valid integer"),
        (search("vars.x: {log: [1, 2]}", ", prune: {metric: a.loss}"), "'direction'"),
    ],
    ids=lambda value: value[:50],
)
def test_a_mistake_in_a_sweep_is_found_before_anything_runs(campaign, sweep, message):
    with pytest.raises(UsageError, match=message):
        campaign(SPEC + sweep, sweep=True)


def point(*scores):
    return Standing({}, list(range(len(scores))), [], [each for each in scores if each])


def test_a_point_has_a_mean_only_if_every_seed_has_a_score():
    whole = point({"m": 1.0}, {"m": 2.0}, {"m": 6.0})
    assert (whole.mean("m"), whole.spread("m")) == (3, pytest.approx(math.sqrt(7)))
    lucky, diverged = point({"m": 9.0}, None), point({"m": math.nan})
    assert ranked([lucky, diverged, whole], {"m": "max"})[0] is whole


@pytest.mark.parametrize("seed", range(5))
def test_the_pareto_front_is_the_points_that_none_dominates(seed):
    chance = random.Random(seed)
    pairs = [(chance.randint(0, 6), chance.randint(0, 6)) for _ in range(30)]
    front = pareto_front([point({"a": a, "b": b}) for a, b in pairs], {"a": "max", "b": "min"})
    slow = [p for p in pairs if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in pairs)]
    assert sorted((each.mean("a"), each.mean("b")) for each in front) == sorted(slow)


def draws(sampler, known=(), objectives=1):
    section = SearchSection(space={"x": None}, trials=40, sampler=sampler)
    sampling, found = Sampling(section, {"x": Range("log", [1e-4, 1e4])}, objectives), []
    for number in range(40):
        found.append(sampling.ask(number, known[number] if number < len(known) else None))
        sampling.tell(
            number, [abs(math.log10(found[-1]["x"]) - 1)] * objectives, pruned=number == 3
        )
    return found


@pytest.mark.parametrize("objectives", [1, 2])
def test_tpe_closes_in_on_the_optimum_where_random_does_not(objectives):
    def late_error(sampler):
        late = draws(sampler, objectives=objectives)[20:]
        return statistics.median(abs(math.log10(each["x"]) - 1) for each in late)

    assert late_error("tpe") < late_error("random") / 2


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_search_that_resumes_draws_what_it_would_have_drawn(sampler):
    whole = draws(sampler)
    assert len({each["x"] for each in whole}) == 40
    assert draws(sampler, known=whole[:15]) == whole


def test_asha_stops_a_curve_at_the_first_rung_where_it_is_behind():
    pruning = Pruning(PruneSection(metric="a.loss", direction="min", min_steps=2, reduction=2))

    def stopped_at(number, curve):
        return next((s for s, v in enumerate(curve) if pruning.should_stop(number, s, v)), None)

    assert stopped_at(0, [5] * 10) is None
    assert stopped_at(1, [6] * 10) == 2
    assert stopped_at(2, [4] * 5 + [9] * 5) == 8
    assert stopped_at(3, [1] * 10) is None
