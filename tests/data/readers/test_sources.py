"""What the ecosystem's libraries write or hold reads as a file of JSON Lines does."""

import gzip
import json

import datasets
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

from circuits import CircuitsError, read_problems, read_solutions, write_solutions

pytestmark = pytest.mark.slow
RECORDS = [
    {"id": 7, "problem": "1 / 10, é", "steps": ["= 0.1", "A: 0.1"], "answer": 0.1}
    | {"labels": [True, True], "Risk": [0.25, 0.5], "level": None},
    {"id": 8, "problem": "2 + 2", "steps": ["= 5"], "answer": 4.0}
    | {"labels": [False], "Risk": [0.75], "level": "easy"},
]
FRAME = pd.DataFrame(RECORDS)
LINES = "\n".join(map(json.dumps, RECORDS)).encode()


def saved(write):
    def source(path):
        write(path)
        return path

    return source


SOURCES = {
    "parquet": saved(FRAME.to_parquet),
    "32 bits": saved(FRAME.astype({"answer": "float32"}).to_parquet),
    "feather": saved(lambda path: feather.write_feather(FRAME, path)),
    "gzip": saved(lambda path: path.write_bytes(gzip.compress(LINES))),
    "gzipped csv": saved(lambda path: FRAME.to_csv(path, index=False, compression="gzip")),
    "folder": saved(datasets.Dataset.from_list(RECORDS).save_to_disk),
    "stream": lambda path: next(SOURCES["folder"](path).glob("*.arrow")),
    "Dataset": lambda _: datasets.Dataset.from_list(RECORDS[::-1]).select([1, 0]),
    "IterableDataset": lambda _: datasets.Dataset.from_list(RECORDS).to_iterable_dataset(),
    "DataFrame": lambda _: FRAME.astype({"answer": "float32"}),
    "DataFrame of arrays": lambda path: pd.read_parquet(SOURCES["parquet"](path)).set_index("id"),
    "Table": lambda _: pa.Table.from_pylist(RECORDS),
    "list": lambda _: RECORDS,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_reads_alike(kind, tmp_path):
    source = SOURCES[kind](tmp_path / "data")
    solutions = read_solutions(source)
    assert [(str(s.id), s.steps, s.labels, s.reference, s.correct) for s in solutions] == [
        ("7", ("= 0.1", "A: 0.1"), (False, False), "0.1", True),
        ("8", ("= 5",), (True,), "4", False),
    ]
    assert solutions[1].fields["level"] == "easy"
    assert [(p.text, p.answer) for p in read_problems(source)] == [
        ("1 / 10, é", "0.1"),
        ("2 + 2", "4"),
    ]


@pytest.mark.parametrize("kind", ["parquet", "feather", "gzip"])
def test_a_file_that_is_cut_off_is_refused(kind, tmp_path):
    path = SOURCES[kind](tmp_path / "data")
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(CircuitsError, match=r"data: (the table is damaged|cannot read)"):
        read_problems(path)


def test_a_hub_name_has_its_configuration_and_its_split(monkeypatch):
    asked, both = [], {split: datasets.Dataset.from_list(RECORDS) for split in ("train", "test")}

    def load(*names, split):
        asked.append((*names, split))
        return both[split] if split else datasets.DatasetDict(both)

    monkeypatch.setattr(datasets, "load_dataset", load)
    assert len(read_problems("owner/sums:main:test")) == len(read_problems("owner/sums:test")) == 2
    with pytest.raises(CircuitsError, match="has the splits train, test: choose one"):
        read_problems("owner/sums")
    with pytest.raises(CircuitsError, match="cannot read the file"):
        read_problems("misspelt/problems.jsonl")
    assert asked == [("owner/sums", "main", "test"), ("owner/sums", "test"), ("owner/sums", None)]


ASKED, REPLY = "What is 3 + 4?", "3 + 4 = 8\nThe answer is 8."
USER, ASSISTANT = {"role": "user", "content": ASKED}, {"role": "assistant", "content": REPLY}
LAYOUTS = {
    "messages": {"messages": [USER, ASSISTANT], "answer": "7"},
    "ShareGPT": {
        "conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": REPLY}]
    }
    | {"answer": "7"},
    "TRL": {"prompt": [USER], "completion": [ASSISTANT], "answer": "7"},
    "lm-evaluation-harness": {
        "doc_id": 3,
        "doc": {"question": ASKED, "answer": "3 + 4 = <<3+4=7>>7\n#### 7"},
        "target": "3 + 4 = <<3+4=7>>7\n#### 7",
        "arguments": {"gen_args_0": {"arg_0": f"Question: {ASKED}\nAnswer:", "arg_1": {}}},
        "resps": [[REPLY]],
        "filtered_resps": ["8"],
        "filter": "strict-match",
        "exact_match": 0.0,
    },
    "verl": {
        "data_source": "sums",
        "prompt": [USER],
        "reward_model": {"style": "rule", "ground_truth": "7"},
        "extra_info": {"question": ASKED, "answer": "3 + 4 = 7\n#### 7", "index": 0},
        "responses": [REPLY],
    },
    "OpenMath": {"problem": ASKED, "generated_solution": REPLY, "expected_answer": "7"}
    | {"problem_source": "sums"},
    "NeMo": {"problem": ASKED, "generation": REPLY, "expected_answer": 7, "predicted_answer": "8"}
    | {"symbolic_correct": False},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_reply_and_its_reference_and_a_scorer_sees_neither(name):
    (solution,), (problem,) = read_solutions([LAYOUTS[name]]), read_problems([LAYOUTS[name]])
    assert (solution.problem, "".join(solution.steps)) == (ASKED, REPLY)
    assert (solution.reference, solution.answer, solution.correct) == ("7", "8", False)
    assert (problem.text, problem.answer) == (ASKED, "7")
    assert not {"7", "F", "."} & {*json.dumps(solution.fields).replace("false", "F")}


@pytest.mark.parametrize(
    "record",
    [
        {"choices": ["6", "7", "9"], "answer": 1},
        {"choices": {"text": ["6", "7", "9"], "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"options": ["A)6", "B)7", "C)9"], "correct": "B", "rationale": "3 + 4 = 7\nAnswer: B"},
    ],
    ids=["MMLU", "ARC", "AQuA"],
)
def test_choices_are_listed_and_the_right_one_is_a_letter(record):
    (problem,) = read_problems(datasets.Dataset.from_list([{"question": ASKED} | record]))
    assert (problem.text, problem.answer) == (f"{ASKED}\n(A) 6\n(B) 7\n(C) 9", "B")


def test_other_fields_survive_our_own_format(tmp_path):
    write_solutions(read_solutions(RECORDS), tmp_path / "ours")
    assert read_solutions(tmp_path / "ours")[0].fields["Risk"] == [0.25, 0.5]


def test_no_field_that_tells_a_label_or_the_reference_reaches_a_scorer():
    telling = dict.fromkeys(["Equation", "first_error", "gold_labels", "judgement", "acc_norm"], 1)
    shown = {"p_correct": [1.0, 0.5], "Level": 3}
    (solution,) = read_solutions([{"problem": ASKED, "steps": ["3 + 4", "7"]} | telling | shown])
    assert solution.fields == shown


def test_windows_1252_is_read_and_cyrillic_is_not_taken_for_it(tmp_path):
    (path := tmp_path / "sums").write_bytes(("(2 × 3) ÷ 2\n" * 28).encode("cp1252"))
    assert read_problems(path)[0].text == "(2 × 3) ÷ 2"
    path.write_bytes(("What is 2 + 2?\n" * 300 + "Найди 2 + 3\n").encode("cp1251"))
    with pytest.raises(CircuitsError, match="UTF-8"):
        read_problems(path)
