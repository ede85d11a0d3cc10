import json
import re
from contextlib import closing
from importlib.util import find_spec

import pytest

from retentia.components.families.experience.quests import TextWorld
from retentia.components.families.experience.reader import build_and_solve, replay
from retentia.components.families.experience.shop import Shop

pytestmark = pytest.mark.filterwarnings("ignore:Game .* is not fully supported")
needs_textworld = pytest.mark.skipif(not find_spec("textworld"), reason="needs the extra textworld")


def played(environment, folder, actions):
    with closing(environment.start(folder)) as episode:
        return replay(episode, actions)


@pytest.fixture(scope="module")
def quest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quest")
    return folder, TextWorld().build("train", 2, folder)


@needs_textworld
def test_a_quest_is_won_by_its_whole_solution_and_not_before(quest):
    folder, solution = quest
    assert len(solution) == 3
    assert not played(TextWorld(), folder, solution[:-1]).success
    won = played(TextWorld(), folder, ["xyzzy", "", *solution, "look"])
    assert won.success
    assert len(won.steps) == 5
    assert not re.search(r"-=|RESTART|score", won.text)


@needs_textworld
def test_open_quests_share_no_state(quest):
    folder, solution = quest
    with closing(TextWorld().start(folder)) as one, closing(TextWorld().start(folder)) as other:
        replay(one, solution[:-1])
        assert not other.step(solution[-1]).won
        assert one.step(solution[-1]).won


@needs_textworld
def test_an_action_can_neither_write_files_nor_stop_the_game(quest, tmp_path, monkeypatch):
    folder, solution = quest
    monkeypatch.chdir(tmp_path)
    strays = ["save", "look. SAVE", "script", "transcription", "restore", "quit", "y", "\\s", "é"]
    assert played(TextWorld(), folder, [*strays, *solution]).success
    assert not list(tmp_path.iterdir())


@needs_textworld
def test_a_test_quest_differs_from_the_training_quest_of_its_number(quest, tmp_path):
    test = build_and_solve(TextWorld(), "test", 2, tmp_path)
    assert test.success
    assert test.opening != played(TextWorld(), quest[0], []).opening


def test_the_shop_rewards_only_what_its_policy_says(tmp_path):
    seen = set()
    for number in range(40):
        solved = build_and_solve(Shop(), "test", number, tmp_path)
        task = json.loads((tmp_path / "task.json").read_text())
        key, request = task["id"], task["request"]
        status, city = task["orders"][key]["status"], request.split()[-1].strip(".?")
        calls = {
            "cancel": f"cancel_order({key})",
            "refund": f"refund_order(id='{key}')",
            "move": f'set_city({key}, "{city}")',
            "escalate": f"escalate({key})",
            "nothing": f"get_order({key})",
        }
        wish = next((word for word in ("cancel", "refund") if word in request), "move")
        right = wish if status == ("delivered" if wish == "refund" else "pending") else "escalate"
        winners = [x for x in calls if played(Shop(), tmp_path, [calls[x], "finish()"]).success]
        assert solved.success
        assert winners == [right]
        assert not played(Shop(), tmp_path, [calls[right]]).success
        other = next(x for x in task["orders"] if x != key)
        assert not played(
            Shop(), tmp_path, [calls[right], f"escalate({other})", "finish()"]
        ).success
        seen.add(right)
    assert seen == {"cancel", "refund", "move", "escalate"}


def test_the_shops_user_gives_the_id_only_when_asked_for_it(tmp_path):
    Shop().build("train", 0, tmp_path)
    key = json.loads((tmp_path / "task.json").read_text())["id"]
    trajectory = played(Shop(), tmp_path, ["ask_user(How are you?)", "ask_user(Which order?)"])
    assert [x.observation for x in trajectory.steps] == [
        trajectory.opening,
        f"User: It is order {key}.",
    ]


@pytest.mark.parametrize("action", ["", "hello", "drop(1)", "get_order()", "escalate(7)"])
def test_the_shop_answers_a_bad_call_with_an_error(tmp_path, action):
    Shop().build("train", 0, tmp_path)
    assert played(Shop(), tmp_path, [action]).steps[0].observation.startswith("Error")
