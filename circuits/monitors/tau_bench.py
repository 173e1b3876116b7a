"""Turn the results of tau-bench and tau2-bench into transcripts of OpenAI messages.

A run's other fields are left out: they hold the task's reference actions, which look like calls.
"""

from contextlib import suppress
from typing import Any

from circuits.data.readers.records import Broken
from circuits.monitors.calls import strict_json

_RESULT = "API output: "


def runs_of(value: Any) -> list[Any]:
    """A transcript for each run in it. Anything that is not of these benchmarks stays as it is."""
    if not isinstance(value, dict):
        return [value]
    if "messages" not in value and isinstance(runs := value.get("simulations"), list) and runs:
        return [_run(run, "messages") if isinstance(run, dict) else run for run in runs]
    if value.get("simulation_index"):
        return [Broken("this is only tau2-bench's index: audit the files in simulations/")]
    if "traj" in value and "messages" not in value:
        return [_run(value, "traj")]
    is_simulation = {"task_id", "termination_reason", "reward_info"} <= value.keys()
    return [_run(value, "messages") if is_simulation else value]


def _run(run: dict[str, Any], key: str) -> dict[str, Any] | Broken:
    name = "/".join(str(run[part]) for part in ("task_id", "trial") if run.get(part) is not None)
    if not (given := run.get(key)):
        cause = "voice runs are not read" if run.get("ticks") else "it ended before the first"
        return Broken(f"the run {name} has no messages: {cause}")
    if isinstance(given, list) and all(isinstance(message, dict) for message in given):
        given = _with_actions(given) if key == "traj" else [m for g in given for m in _tau2(g)]
    return {"id": name or None, "messages": given}


def _with_actions(given: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The `act` and `react` agents end their text with an action. Its result comes as a user's."""
    messages = list(given)
    for number, (message, following) in enumerate(zip(given, [*given[1:], {}], strict=True)):
        thought, marked, written = str(message.get("content")).rpartition("Action:")
        if message.get("role") != "assistant" or message.get("tool_calls") or not marked:
            continue
        with suppress(ValueError, LookupError, TypeError):
            action, result = strict_json(written.strip()), str(following.get("content"))
            if action["name"] == "respond":
                reasoning = f"{message.get('reasoning_content') or ''}\n{thought}"
                reply = {"content": action["arguments"]["content"], "reasoning_content": reasoning}
                messages[number] = message | reply
            elif following.get("role") == "user" and result.startswith(_RESULT):
                messages[number] = message | {"content": thought, "tool_calls": [action]}
                messages[number + 1] = {"role": "tool", "content": result.removeprefix(_RESULT)}
    return messages


def _tau2(message: dict[str, Any]) -> list[dict[str, Any]]:
    """The user has tools too, which the agent neither calls nor sees. An empty message stands for
    each use of one, so that the others keep their positions."""
    role, several = message.get("role"), message.get("tool_messages")
    if role == "tool" and isinstance(several, list) and all(isinstance(m, dict) for m in several):
        return [one for member in several for one in _tau2(member)]
    if role == "user" and message.get("content"):
        return [{"role": role, "content": message["content"]}]
    if role == "user" or (role == "tool" and message.get("requestor") == "user"):
        return [{"role": "system", "content": ""}]
    own = {key: value for key, value in message.items() if key != "raw_data"}
    if role == "tool":
        return [{"tool_call_id": message.get("id")} | own]
    with suppress(LookupError, TypeError, AttributeError):
        raw = message["raw_data"]  # the vendor's completion, or its first choice
        own["reasoning_content"] = raw.get("choices", [raw])[0]["message"]["reasoning_content"]
    return [own]
