import pytest

from fuzzing import parsers


@pytest.mark.parametrize("reader", parsers.READERS)
def test_damage_gives_a_result_or_a_coded_error(reader):
    parsers.check(parsers.Case(reader, seed=0, examples=60))
