"""The one store for resumable work, and its keys."""

from dataclasses import dataclass, make_dataclass
from enum import StrEnum
from operator import itemgetter

import numpy as np
import pytest
import torch

import circuits
from circuits import CircuitsError
from circuits.hashing import digest
from circuits.store import Store, finish, has_gaps, store_beside

DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[:-9],
    "overwritten": lambda content: b"\xff" * len(content),
}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_missing_and_can_be_saved_again(tmp_path, damage):
    store = Store(tmp_path)
    for _ in range(2):
        assert store.get("a", dict) is None and not store.has_tensors("b")
        store.put("a", {"value": 1})
        store.put_tensors("b", {"x": torch.arange(9)}, {"value": 2})
        assert store.get("a", dict) == {"value": 1} and store.has_tensors("b")
        assert store.get_tensors("b")[1] == {"value": 2}
        for path, content in files_in(tmp_path).items():
            path.write_bytes(damage(content))


def test_an_entry_without_its_fields_is_missing_and_a_later_one_is_refused_and_kept(tmp_path):
    (store := Store(tmp_path)).put("a", {})
    assert store.get("a", itemgetter("value")) is None
    (later := tmp_path / "a.json").write_text('{"format": "result", "format_version": 99}')
    with pytest.raises(CircuitsError, match="upgrade"):
        store.get("a", dict)
    assert later.exists()


def test_a_claim_drops_only_the_damaged_files_of_its_stage(tmp_path):
    folder = Store(tmp_path).claim("stage", {"seed": 1})
    for name in "ab":
        Store(folder).put_tensors(name, {"x": torch.ones(4)}, {})
    (folder / "a.safetensors").write_bytes(b"cut")
    Store(tmp_path).claim("stage", {"seed": 1})
    assert [path.stem for path in folder.glob("*.safetensors")] == ["b"]


@pytest.mark.parametrize("old", ["cache", "cache-0123"])
def test_an_old_cache_is_left_whole_and_the_message_says_so_once(tmp_path, caplog, old):
    Store(tmp_path / old).put("a", {"value": 1})
    before = files_in(tmp_path)
    for _ in range(2):
        Store(tmp_path).under("cache", "new").put("a", {"value": 2})
    assert files_in(tmp_path).items() > before.items()
    assert caplog.text.count("left as they are, and these are computed again") == 1


def test_a_lock_keeps_a_second_run_out_and_leaves_no_empty_folder(tmp_path):
    store = Store(tmp_path / "a" / "b")
    with store.locked(), pytest.raises(CircuitsError, match="another run"), store.locked():
        pass
    assert not any(tmp_path.iterdir())


def test_a_comparison_and_a_probes_training_take_the_lock(tmp_path, reasoner, labelled):
    circuits.train_scorer("length", labelled, reasoner, work=tmp_path)
    (cache,) = tmp_path.glob("cache-*")
    with Store(cache).locked(), pytest.raises(CircuitsError, match="another run"):
        circuits.train_scorer("length", labelled, reasoner, work=tmp_path)
    with Store(tmp_path).locked(), pytest.raises(CircuitsError, match="another run"):
        circuits.compare(tmp_path, reasoner=reasoner)


def test_an_output_with_gaps_is_known_until_it_is_changed(tmp_path):
    (out := tmp_path / "out").write_text("some")
    finish(store_beside(out), out, has_gaps=True)
    assert has_gaps(out)
    out.write_text("the user's")
    assert not has_gaps(out)
    finish(store_beside(out), out, has_gaps=False)
    assert list(tmp_path.iterdir()) == [out]


def test_a_key_depends_on_values_and_not_on_a_classs_name_or_repr():
    @dataclass
    class Quiet:
        count: int
        name: str

        def __repr__(self):
            return "quiet"

    renamed, word = make_dataclass("Other", ["name", "count"]), StrEnum("Word", "a").a
    assert digest(Quiet(1, "a")) == digest(renamed(word, 1)) != digest(Quiet(2, "a"))
    assert digest(np.int64(1), np.float32(0.5), np.True_) == digest(1, 0.5, True)
    with pytest.raises(TypeError):
        digest(object())


def test_a_key_of_plain_values_is_that_of_the_last_release():
    """Rollouts and the checksums of saved scorers rest on this."""
    assert digest("é", (1, 0.5, None, True), {"b": [b"x"], "a": "2"}) == "d359c1028654c243111d0ff6"
