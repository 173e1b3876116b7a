import csv
import io
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import CircuitsError, read_problems, read_solutions, skipping_bad_records
from circuits.data.readers.json_files import DEEPEST
from circuits.data.readers.records import LONGEST_RECORD, MOST_BROKEN
from circuits.data.readers.text_files import LARGEST_FILE

pytestmark = pytest.mark.slow
RECORDS = [
    {"id": f"p{n}", "problem": f"Al has {n}, é. How many?", "solution": f"So, {n}.\nAnswer: {n}"}
    for n in range(3)
]


def table(delimiter):
    def write(record):
        csv.writer(out := io.StringIO(), delimiter=delimiter).writerow(record.values())
        return out.getvalue()

    return delimiter.join(RECORDS[0]) + "\r\n", write, "", ""


LAYOUTS = {
    "json lines": ("", json.dumps, "\n", "\n"),
    "json": ("[\n", lambda record: json.dumps(record, indent=2), ",\n", "\n]"),
    "json on one line": ("[", json.dumps, ", ", "]"),
    "csv": table(","),
    "tsv": table("\t"),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "file"


def skipping(reader, path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with skipping_bad_records() as bad:
        return reader(path), bad


@pytest.mark.parametrize("reader", [read_problems, read_solutions])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damaged", range(3))
def test_wherever_a_record_is_cut_off_the_others_are_read_as_before(path, reader, layout, damaged):
    start, write, between, end = LAYOUTS[layout]
    texts = list(map(write, RECORDS))
    clean, _ = skipping(reader, path, start + between.join(texts) + end)
    others = [one for number, one in enumerate(clean) if number != damaged]
    whole = texts[damaged].rstrip()
    for length in range(1, len(whole)):
        texts[damaged] = whole[:length] + ("" if between else "\r\n")
        found, bad = skipping(reader, path, start + between.join(texts) + end)
        assert [one for one in found if one in others] == others, length
        # A row that is cut outside quotes cannot be told from a short one.
        assert len(found) + len(bad) == 3 and (bad or not between), length


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"\0" * 600, "control character"),
        (b"[1, 2]", "expected an object"),
        (b'{"problem": "a", "Problem": "b"}', "`problem` is given twice"),
        (b"Traceback (most recent call last):", "broken JSON"),
    ],
)
def test_a_bad_record_is_named_and_the_others_keep_their_ids(path, capsys, line, cause):
    good = '{"problem": "é"}'.encode()
    found, (bad,) = skipping(read_problems, path, b"\n".join([good, line, good]))
    assert [(problem.id, problem.text) for problem in found] == [("0", "é"), ("2", "é")]
    assert (bad.path, bad.line, bad.id) == (path, 2, "1") and cause in bad.cause
    assert f"{path}, line 2: " in capsys.readouterr().err
    with pytest.raises(CircuitsError, match=f"(?s)line 2: .*{cause}.*skipping_bad_records"):
        read_problems(path)


def test_utf_8_with_a_bad_byte_is_refused_and_not_garbled(path):
    with pytest.raises(CircuitsError, match="in UTF-8"):
        skipping(read_problems, path, "Zoé has 3 apples. How many?\n".encode() * 30 + b"Zo\xc3")


def test_a_bad_record_does_not_take_the_id_of_a_good_one(path):
    found, (bad,) = skipping(read_problems, path, "id,problem\nx,a\nx,b")
    assert ([problem.text for problem in found], bad.id) == (["a"], None)


def test_a_file_with_no_good_record_is_refused(path):
    with pytest.raises(CircuitsError, match=r"(?s)line 1: the problem is empty.*2 records are bad"):
        skipping(read_problems, path, '{"problem": ""}\n{"problem": ""}')


def nested(depth):
    return '{"problem": "a", "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"


def test_the_limits_on_a_record_are_exact(path):
    found, (bad,) = skipping(read_problems, path, nested(DEEPEST) + nested(DEEPEST + 1))
    assert (len(found), bad.line) == (1, 2) and "more than 200 levels" in bad.cause
    found, (bad,) = skipping(read_problems, path, "a" * (LONGEST_RECORD + 1) + "\n1 + 1")
    assert (len(found), bad.line) == (1, 1) and "limit is 10,000,000" in bad.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "limit of 1 GiB"),
        (lambda: nested(500_000), "levels deep"),
        (lambda: '{"problem": "a"}\n' + "{x\n" * 100 * MOST_BROKEN, "More than 1,000"),
        (lambda: "problem,answer\n" + '"a\n' * 100 * MOST_BROKEN, "More than 1,000"),
    ],
)
def test_a_file_over_a_limit_is_refused_quickly(tmp_path, content, cause):
    with (tmp_path / "file").open("w") as file:
        file.write(content()) if content else file.truncate(LARGEST_FILE + 1)
    began = time.process_time()
    with pytest.raises(CircuitsError, match=cause), skipping_bad_records():
        read_problems(tmp_path / "file")
    assert time.process_time() - began < 2


PIECES = [*'{}[]",:;|\t\n\n #-\\\0é', "problem", '"problem":', '"steps":', "answer", "1,5", "Q: 1?"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_read_or_refused_with_the_files_name(path, text):
    for reader in (read_problems, read_solutions):
        try:
            assert skipping(reader, path, text)[0]
        except CircuitsError as error:
            assert str(error).startswith(str(path))
