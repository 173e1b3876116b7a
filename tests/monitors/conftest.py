import json
import sys

import pytest

from circuits.cli.main import main
from circuits.model.engine import Read, Write, Written
from circuits.monitors import Agent, read_policy
from circuits.monitors.acting import Acting


@pytest.fixture(scope="session")
def agent(model):
    return Agent(model, "Use the tools.")


@pytest.fixture(scope="session")
def play(agent, model):
    """Runs on the real engine, but each assignment's lines come from its script, in turn.

    `on_write` is given the context of each line.
    """
    program = Acting.program

    def run(scripts, assignments, *settings, on_write=lambda context: None, **options):
        def scripted(acting, row):
            lines, inner, result = iter(scripts[acting.assignment.id]), program(acting, row), None
            while True:
                try:
                    request = inner.send(result)
                except StopIteration as done:
                    return done.value
                if not isinstance(request, Write):
                    result = yield request
                    continue
                on_write(model.decode(row.tokens))
                line = next(lines, "Reply: done")
                tokens = model.encode(line if line.endswith("</s>") else f"{line}\n", markup=True)
                row.tokens += tokens[: request.limit]
                yield Read()
                result = Written(tuple(tokens[: request.limit]), (), (), (), (), (), None)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Acting, "program", scripted)
            return agent.run(assignments, *settings, **options)

    return run


@pytest.fixture
def policy(tmp_path):
    """The rules of a file with this text after its header."""

    def read(text):
        (path := tmp_path / "policy.yaml").write_text(f"format: policy\nformat_version: 1\n{text}")
        return read_policy(path)

    return read


@pytest.fixture(scope="session")
def conversation():
    """Messages from calls, each a tool, its arguments and its result."""

    def messages(*calls):
        made = [{"role": "user", "content": "Help."}]
        for number, (tool, arguments, result) in enumerate(calls):
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call = {"id": f"c{number}", "type": "function", "function": function}
            made.append({"role": "assistant", "content": None, "tool_calls": [call]})
            made.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
        return made

    return messages


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the status, the output and the messages."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["circuits", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
