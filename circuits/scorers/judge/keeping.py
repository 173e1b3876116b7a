"""A judge's replies cost time or money, so each is saved as it arrives."""

from collections.abc import Sequence

from circuits.scorers.judge.questions import Backend, Question, Reply
from circuits.scorers.shelf import Shelf


class KeptBackend(Backend):
    """Asks `backend` only what the shelf has no reply to. A failure is never kept."""

    def __init__(self, backend: Backend, shelf: Shelf) -> None:
        self.backend, self.shelf = backend, shelf
        self.name, self.shares_work = backend.name, backend.shares_work
        self.unanswered: list[str] = []
        """Why, for each question that another run may get a reply to."""

    @property
    def identity(self) -> str:
        return self.backend.identity

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        stored = {question: self.shelf.get(self.identity, question) for question in questions}
        replies = {question: Reply(*kept) for question, kept in stored.items() if kept}

        def keep(question: Question, reply: Reply) -> None:
            replies[question] = reply
            if reply.ask_again:
                self.unanswered.append(reply.note.removeprefix("failed: "))
            elif not reply.note.startswith("failed: "):
                self.shelf.put([reply.yes, reply.note], self.identity, question)

        if missing := [question for question in stored if question not in replies]:
            self.backend.ask_each(missing, keep)
        return [replies[question] for question in questions]

    def close(self) -> None:
        self.backend.close()
