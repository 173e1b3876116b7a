"""A model that carries out requests with tools, under a monitor or with none."""

import warnings
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from dataclasses import replace

from circuits.data.prompt import Prompt
from circuits.errors import CircuitsError
from circuits.model.engine import rows_for
from circuits.model.loading import Model
from circuits.model.ray.running import in_order
from circuits.model.writer import Writer
from circuits.monitors.acting import Acting, WaitingEngine
from circuits.monitors.episodes import AgentOptions, Assignment, Episode, one_line
from circuits.monitors.monitor import Monitor, examine_judges, needs_of, wind_down
from circuits.monitors.names import misnamed, tools_named
from circuits.monitors.rules import Rule
from circuits.scorers.signals.gathering import check_needs, to_keep
from circuits.steering.reasoner import Reasoner
from transcoders import FeatureBank


class _Writer(Writer):
    def __init__(self, model: Model, bank: FeatureBank | None, prompt: Prompt) -> None:
        # Encoding sets a switch on the tokenizer, and a judge may use the model's in its thread.
        self.model, self.prompt = copy(model), prompt
        self.model.tokenizer = deepcopy(model.tokenizer)
        shared = self.model.encode_shared(prompt)
        if len(shared) >= model.network.context:
            raise CircuitsError(
                f"the instructions have {len(shared):,} tokens, and the model's context holds "
                f"{model.network.context:,}"
            )
        self.engine = WaitingEngine(model.network, bank, shared)


def _check_names(monitor: Monitor, offered: set[str]) -> None:
    """A misspelt name would leave the real tool unchecked. A shared policy may name spare ones."""
    for tool in sorted(offered):
        for finding in misnamed(monitor.verifiers, tool, offered):
            raise CircuitsError(f"the rule {finding.rule}: {finding.detail}")
    rules, named = (
        [v for v in monitor.verifiers if isinstance(v, Rule)],
        tools_named(monitor.verifiers),
    )
    if rules and offered - named and all(r.tools and offered.isdisjoint(r.tools) for r in rules):
        raise CircuitsError(
            f"no rule can apply: the rules name {', '.join(map(repr, sorted(named)))}, and the "
            f"agent has {', '.join(map(repr, sorted(offered)))}"
        )
    for rule in rules:
        if absent := sorted(set(rule.tools_named) - offered):
            note = f"the rule {rule.name} names the tool {absent[0]!r}, which no assignment has"
            warnings.warn(note, stacklevel=3)


class Agent:
    """`instructions` describe the tools and show worked requests. They are computed once."""

    def __init__(self, model: Reasoner | Model, instructions: str) -> None:
        if not isinstance(model, Reasoner | Model) or not isinstance(instructions, str):
            raise CircuitsError("an agent takes what circuits.load() gives, and its instructions")
        prompt = Prompt(f"{instructions.strip()}\n\nRequest:")
        prompt = prompt.after((model.model if isinstance(model, Reasoner) else model).start_text)
        if isinstance(model, Reasoner):
            self._writer = _Writer(model.model, model.kit.bank, prompt)
        else:
            self._writer = _Writer(model, None, prompt)
        self._graph_nodes = model.kit.graph_nodes if isinstance(model, Reasoner) else 0

    def run(
        self,
        assignments: Iterable[Assignment],
        monitor: Monitor | None = None,
        options: AgentOptions = AgentOptions(),
        *,
        batch: int = 32,
        on_episode: Callable[[Episode], object] | None = None,
    ) -> list[Episode]:
        """The episodes, in the order given. `on_episode` is called as each ends, in any order.

        Every assignment is checked before any tool runs. One with no id gets its position as one.
        """
        self._check(monitor, batch)
        if isinstance(assignments, Assignment | str):
            raise CircuitsError("run takes a list of assignments")
        actors = [self._acting(n, given, monitor, options) for n, given in enumerate(assignments)]
        if monitor and actors:
            _check_names(monitor, {tool for one in actors for tool in one.assignment.tools})
            examine_judges(monitor)
        longest = max((len(actor.request) for actor in actors), default=1)
        programs = [actor.program for actor in actors]
        try:
            finished = self._writer.engine.run(programs, rows_for(batch, longest))
            return list(in_order(finished, on_episode))
        finally:
            for actor in actors:
                actor.abandon()
            if monitor:
                wind_down(monitor)

    def _check(self, monitor: Monitor | None, batch: int) -> None:
        if not isinstance(monitor, Monitor | None):
            raise CircuitsError("expected a Monitor: make one with Monitor(rules)")
        if batch < 1:
            raise CircuitsError(f"the batch is {batch}, and must be at least 1")
        check_needs(needs := needs_of(monitor))
        if any(to_keep(needs).values()) and self._writer.engine.bank is None:
            raise CircuitsError("a scorer needs the kit: make the agent from circuits.load()")

    def _acting(
        self, number: int, given: Assignment, monitor: Monitor | None, options: AgentOptions
    ) -> Acting:
        if not isinstance(given, Assignment):
            raise CircuitsError(f"expected an Assignment, not {given!r:.80}")
        given = replace(given, id=number) if given.id == "" else given
        try:
            request = self._writer.encode(one_line(given.request))
        except CircuitsError as error:
            raise CircuitsError(f"assignment {given.id}: {error}") from error
        return Acting(self._writer, self._graph_nodes, given, request, monitor, options)
