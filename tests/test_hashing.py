import pytest

from circuits.hashing import source_digest


def test_a_digest_of_source_refuses_a_pattern_that_matches_no_file():
    assert source_digest("trace.py") != source_digest("trace.py", "errors.py")
    with pytest.raises(FileNotFoundError, match=r"moved/\*\.py"):
        source_digest("trace.py", "moved/*.py")
