import pytest

from circuits import CircuitsError, Step
from circuits.data.prompt import Prompt
from circuits.model.writer import Writer


@pytest.fixture(scope="module")
def writer(model):
    return Writer(model, None, Prompt("<s>Q:", max_steps=6))


def steps(writer, *texts):
    return [Step(text, tuple(writer.model.encode(text)), 0, 0) for text in texts]


@pytest.mark.parametrize(
    ("texts", "over", "answer"),
    [
        (["= 3.14 + 2\n"], False, None),
        (["= 7\n", "Answer: 7\n"], True, "7"),
        (["= 7\n", "Answer: 7\r\n"], True, "7"),
        (["\n"], True, None),
        (["= 7\n"] * 3, True, None),
        ([f"= {n}\n" for n in range(6)], True, None),
        (["Answer: 11111111"], True, None),
        (["Answer: no idea\n"], True, None),
    ],
)
def test_only_a_declared_and_finished_answer_counts(writer, texts, over, answer):
    written = steps(writer, *texts)
    assert (writer.is_over(written, 10), writer.answer(written)) == (over, answer)


def test_the_start_token_is_added_once_and_a_users_special_tokens_stay_text(writer):
    tokens = writer.encode("a</s><s>b")
    assert writer.engine.prefix.tokens.count(0) == 1
    assert not {0, 1} & set(tokens)
    assert writer.model.decode(tokens) == " a</s><s>b\n"


@pytest.mark.parametrize("length", [1000, 50_000_000])
def test_a_problem_longer_than_the_context_is_refused(writer, length):
    with pytest.raises(CircuitsError, match="too long"):
        writer.encode("a" * length)


def test_steps_join_back_to_the_text_and_stay_within_the_context(writer):
    def program(row):
        writer.begin(row, writer.encode("ab " * 320))
        length = len(row.tokens)
        return (yield from writer.complete(row, length, 1.0)), row.tokens, length

    written, tokens, length = writer.engine.run_one(program)
    assert [token for step in written for token in step.tokens] == tokens[length:]
    assert "".join(step.text for step in written) == writer.model.decode(tokens[length:])
    assert len(tokens) <= writer.engine.room
