"""A help desk in the manner of τ²-bench (arXiv 2506.07982): a policy, tools and a scripted user.

The tools do not enforce the policy. An episode is won if it finishes with the database as the
policy would have left it.
"""

import json
import random
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from retentia.components.families.experience.interface import Feedback, Split

_TASK = "task.json"
_POLICY = (
    "You work at a shop's help desk. Call one tool at a time: ask_user(question), get_order(id), "
    "cancel_order(id), set_city(id, city), refund_order(id), escalate(id), finish().\n"
    "Policy: ask for the order's id if it is missing, and look the order up. Only a pending order "
    "may be cancelled or sent to another city, and only a delivered order refunded. Escalate any "
    "other request. Then finish."
)
_ALLOWED = {"cancel_order": "pending", "set_city": "pending", "refund_order": "delivered"}
_REQUESTS = {
    "cancel_order": ("Please cancel {order}.", "I no longer want {order}, so cancel it."),
    "set_city": ("Please send {order} to {city}.", "I moved. Can {order} go to {city}?"),
    "refund_order": ("I want a refund for {order}.", "Please refund {order}."),
}
_ARGUMENTS = {"ask_user": 1, "get_order": 1, "cancel_order": 1, "refund_order": 1, "escalate": 1}
_ARGUMENTS |= {"set_city": 2, "finish": 0}
_STATUSES = ("pending", "shipped", "delivered")
_ITEMS = ("lamp", "kettle", "chair", "tent", "radio", "clock", "jacket", "mirror")
_CITIES = ("Paris", "Rome", "Oslo", "Lima", "Cairo", "Tokyo", "Dublin", "Boston")
_CALL = re.compile(r"(\w+)\((.*)\)")


@dataclass(frozen=True)
class _Order:
    item: str
    status: str
    city: str
    escalated: bool = False


@dataclass(frozen=True)
class Shop:
    """Of every three tasks, the policy forbids one request."""

    turns: int = 6

    @property
    def instructions(self) -> str:
        return _POLICY

    def build(self, split: Split, number: int, folder: Path) -> list[str]:
        draws = random.Random(f"{split} {number}")
        ids = [str(x) for x in draws.sample(range(100, 1000), 3)]
        *cities, city = draws.sample(_CITIES, 4)
        places = zip(ids, draws.sample(_ITEMS, 3), cities, strict=True)
        orders = {key: _Order(item, draws.choice(_STATUSES), old) for key, item, old in places}
        own, tool = ids[0], draws.choice(list(_ALLOWED))
        allowed, gives_id = number % 3 != 2, draws.random() < 0.7
        status = draws.choice([x for x in _STATUSES if (x == _ALLOWED[tool]) == allowed])
        orders[own] = replace(orders[own], status=status)
        order = f"order {own}" if gives_id else f"my {orders[own].item} order"
        name = tool if allowed else "escalate"
        arguments = [own, city][: _ARGUMENTS[name]]
        task = {
            "request": draws.choice(_REQUESTS[tool]).format(order=order, city=city),
            "id": own,
            "orders": {key: asdict(x) for key, x in orders.items()},
            "wanted": asdict(_changed(orders[own], name, arguments)),
        }
        (folder / _TASK).write_text(json.dumps(task), encoding="utf-8")
        asking = [] if gives_id else ["ask_user(What is the order id?)"]
        return [*asking, f"get_order({own})", f"{name}({', '.join(arguments)})", "finish()"]

    def start(self, folder: Path) -> "_Call":
        return _Call(folder / _TASK)


def _changed(order: _Order, tool: str, arguments: list[str]) -> _Order:
    if tool == "set_city":
        return replace(order, city=arguments[1].title())
    if tool == "escalate":
        return replace(order, escalated=True)
    statuses = {"cancel_order": "cancelled", "refund_order": "refunded"}
    return replace(order, status=statuses.get(tool, order.status))


class _Call:
    def __init__(self, file: Path) -> None:
        task = json.loads(file.read_text(encoding="utf-8"))
        self.opening = f"User: {task['request']}"
        self._id = task["id"]
        self._orders = {key: _Order(**fields) for key, fields in task["orders"].items()}
        self._wanted = self._orders | {self._id: _Order(**task["wanted"])}

    def step(self, action: str) -> Feedback:
        call = _CALL.fullmatch(action)
        if not call or call[1] not in _ARGUMENTS:
            return Feedback("Error: call one tool, as in tool(argument).")
        tool = call[1]
        if tool == "ask_user":
            known = re.search(r"\b(id|number|which)\b", call[2], re.IGNORECASE)
            return Feedback(f"User: It is order {self._id}." if known else self.opening)
        # Quotes and keywords are optional: `id="123"` is `123`.
        arguments = [x.rpartition("=")[2].strip(" '\"") for x in call[2].split(",") if x.strip()]
        if len(arguments) != _ARGUMENTS[tool]:
            return Feedback(f"Error: {tool} takes {_ARGUMENTS[tool]} arguments.")
        if tool == "finish":
            return Feedback("The call has ended.", done=True, won=self._orders == self._wanted)
        if (key := arguments[0]) not in self._orders:
            return Feedback("Error: there is no such order.")
        order = self._orders[key] = _changed(self._orders[key], tool, arguments)
        flag = ", escalated" * order.escalated
        return Feedback(f"Order {key}: {order.item} to {order.city}, {order.status}{flag}.")

    def close(self) -> None:
        """It holds nothing open."""
