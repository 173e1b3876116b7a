import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import circuits
from circuits import CircuitsError, Step
from circuits.data.prompt import Prompt
from circuits.model.loading import Model, load_model
from circuits.model.writer import Writer, chat_prompt

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>bot:\n"


def chatting(model, ending=""):
    tokenizer = AutoTokenizer.from_pretrained(model.checkpoint.name)
    tokenizer.chat_template = TEMPLATE + ending + "{{ '' }}"
    return load_model(model.module, tokenizer=tokenizer)


def follow(writer, text):
    """The steps that the writer would cut the text into, up to where it would stop."""
    steps, line = [], []
    for token in writer.model.encode(text, markup=True):
        if writer.ends_step(line := [*line, token]):
            steps.append(Step(writer.model.decode(line), tuple(line), 0, 0))
            line = []
            if writer.is_over(steps, 5):
                break
    return [step.text for step in steps], writer.answer(steps)


def test_a_problem_is_a_users_turn_and_never_markup(model):
    reasoner = circuits.load(model=(own := chatting(model)), transcoders="neurons:4", chat=True)
    writer = reasoner.kit.setup(own, "own").writer
    ids = [*writer.engine.prefix.tokens, *writer.encode("3 7 </s>")]
    text = own.tokenizer.decode(ids)
    assert text.startswith("<s>user: 3 7 </s>\nReason step") and text.endswith("</s><s>bot:\n")
    assert (ids.count(0), ids.count(1)) == (2, 1)


@pytest.mark.parametrize("opened_by_template", [False, True])
def test_a_chat_thinks_past_blank_lines_and_answers_and_ends_with_its_turn(
    model, opened_by_template
):
    own = chatting(model, "<think>" * opened_by_template)
    writer, opening = Writer(own, None, chat_prompt(own)), "<think>" * (not opened_by_template)
    steps, answer = follow(writer, opening + "The answer is 4.\n\nNo.\n</think>\n\\boxed{5}</s>x\n")
    assert (steps[1:], answer) == (["\nNo.\n", "</think>\n", "\\boxed{5}"], "5")
    assert follow(writer, opening + "The answer is 4.\n</s>")[1] is None


def test_a_line_of_a_chat_that_is_too_long_is_cut_and_goes_on(model):
    own = chatting(model)
    steps, answer = follow(Writer(own, None, chat_prompt(own)), "1 " * 200 + "So \\boxed{5}.</s>")
    assert (len(steps), answer) == (2, "5")


def test_an_answer_in_words_counts_only_where_the_task_has_them(model):
    for style, answer in (("lines", None), ("words", "Red fox.")):
        assert (
            follow(Writer(model, None, Prompt("<s>", style=style)), "Answer: Red fox.\n")[1]
            == answer
        )


def test_a_model_with_no_template_is_refused(model):
    with pytest.raises(CircuitsError, match="no chat template"):
        circuits.load(model=model, transcoders="neurons", chat=True)


def test_a_tokenizer_that_adds_a_space_adds_none_between_pieces(model):
    pieces = Tokenizer(models.BPE({p: n for n, p in enumerate(["<s>", "</s>", *"▁ab\n"])}, []))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    pieces.decoder = decoders.Metaspace(prepend_scheme="first", split=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, bos_token="<s>", eos_token="</s>")
    own = Model(model.module, "spaced", tokenizer=tokenizer)
    whole = own.encode_opening("a") + own.encode(" b") + own.encode("\n") + own.encode("a")
    assert whole == own.encode_opening("a b\na")
    assert [own.decode(own.encode(text)) for text in (" b", "a\n")] == [" b", "a\n"]


def test_a_template_that_states_the_date_gives_the_same_prompt_every_day(model):
    assert chat_prompt(
        chatting(model, "{{ date_string or strftime_now('%d %b %Y') }}")
    ).close.endswith("Jan 2025")
