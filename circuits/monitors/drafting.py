"""Have a language model draft a policy file from prose. Its reply is only ever read as data."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from circuits.data.readers.text_files import write_text
from circuits.errors import CircuitsError
from circuits.monitors.documents import LONGEST, dump_yaml, load_document
from circuits.monitors.policy import HEADER, MARK, compile_policy
from circuits.text import as_typed

Messages = list[dict[str, str]]
_LONGEST_PROSE = 10_000
_FENCE = re.compile(r"^\s*```[^\n]*\n(.*?)^\s*```", re.DOTALL | re.MULTILINE)
_INSTRUCTIONS = """\
Turn a policy for a tool-using agent into YAML. Reply with the YAML alone.
`tools` lists every allowed tool with a JSON Schema of its arguments, or {} for any arguments.
Each of `rules` has `name`, `tool`, `feedback`, and one or more of:
- `after: {tool: T, same: ARGUMENT}`: T must have been called before.
- `not_after: {tool: T, same: ARGUMENT}`: T must not have been called before.
- `limit: {at_most: N, sum: ARGUMENT, per: ARGUMENT}`: without `sum` it counts calls.
- `require: CONDITION`: compares `args.NAME`, `state.NAME`, `results.TOOL.NAME` and values.
`when: CONDITION` confines a rule to some calls."""
_EXAMPLE_PROSE = """\
The tools are find(book), lend(book, days) and discard(book). Find a book before lending it. \
Lend at most 3 books. A loan lasts at most 21 days. Lend a book only if find gives its shelf as \
"open". Never lend a book after discarding it."""
_EXAMPLE = """\
tools:
  find: {required: [book]}
  lend: {required: [book, days], properties: {days: {type: integer}}}
  discard: {required: [book]}
rules:
  - name: find-first
    tool: lend
    after: {tool: find, same: book}
    feedback: Find a book before lending it.
  - name: three-books
    tool: lend
    limit: {at_most: 3}
    feedback: Lend at most 3 books.
  - name: short-loans
    tool: lend
    require: args.days <= 21
    feedback: A loan lasts at most 21 days.
  - name: open-shelf
    tool: lend
    require: results.find.shelf == "open"
    feedback: Lend only from the open shelf.
  - name: not-discarded
    tool: lend
    not_after: {tool: discard, same: book}
    feedback: Never lend a book after discarding it."""


def draft_policy(
    prose: str, out: str | Path, ask: Callable[[Messages], str], *, attempts: int = 2
) -> None:
    """Writes a valid policy that is marked as needing review, or raises and writes nothing.

    `ask` takes chat messages and gives the model's reply. It is told what was wrong with a draft.
    """
    check_request(prose, out := Path(out), attempts)
    messages = [
        {"role": "user", "content": f"{_INSTRUCTIONS}\n\nPolicy: {_EXAMPLE_PROSE}"},
        {"role": "assistant", "content": _EXAMPLE},
        {"role": "user", "content": f"Policy: {prose.strip()}"},
    ]
    for _ in range(attempts):
        if not isinstance(reply := ask(list(messages)), str):
            raise CircuitsError(f"the model's reply is a {type(reply).__name__}, not text")
        try:
            text = _file_text(_body(reply), prose, as_json=out.suffix.lower() == ".json")
        except ValueError as error:
            fault = as_typed(str(error))
            again = f"That is not valid: {fault}. Write all of the YAML again."
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": again})
        else:
            return write_text(out, text)
    shown = "\n".join(map(as_typed, reply[:2000].splitlines()))
    raise CircuitsError(f"the model wrote no valid policy ({fault}). Its last reply:\n{shown}")


def check_request(prose: str, out: Path, attempts: int) -> None:
    if out.exists() or not out.parent.is_dir():
        raise CircuitsError(f"cannot write {out}: it exists already, or its folder does not")
    if not 0 < len(prose.strip()) <= _LONGEST_PROSE:
        raise CircuitsError(f"the prose must have from 1 to {_LONGEST_PROSE:,} characters")
    if attempts < 1:
        raise CircuitsError("drafting needs at least one attempt")


def _body(reply: str) -> dict[str, Any]:
    answer = reply.rpartition("</think>")[2][: LONGEST + 1]
    fenced = _FENCE.search(answer)
    if not isinstance(document := load_document(fenced[1] if fenced else answer), dict):
        raise ValueError("expected `tools` and `rules`")
    body = {key: value for key, value in document.items() if key not in (*HEADER, MARK)}
    compile_policy(HEADER | body)
    return body


def _file_text(body: dict[str, Any], prose: str, *, as_json: bool) -> str:
    """Written from the data, so that the reviewer sees all that will be enforced and no more."""
    document = HEADER | {MARK: True} | body
    notice = f"A language model drafted this. Check every rule, then delete the line `{MARK}`."
    comments = [notice, "It was drafted from:", *(f"  {line}" for line in prose.splitlines())]
    preface = "".join(f"# {as_typed(line)}".rstrip() + "\n" for line in comments)
    text = json.dumps(document, indent=2) + "\n" if as_json else preface + dump_yaml(document)
    load_document(text)
    return text
