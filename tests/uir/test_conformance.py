import pytest
from support.uir_cases import CASES, VALID_CASES, each_of, fault, write_case
from typer.testing import CliRunner

from shapewright import uir
from shapewright.cli.uir import app


@each_of(CASES)
@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_case(case, backend, tmp_path):
    arguments = ["run", "--backend", backend, str(write_case(case, tmp_path))]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert fault(case, result.exit_code, result.stdout, result.stderr) is None, result.stderr


@each_of([case for case in CASES if case["exit"]])
def test_rendering_refuses_an_invalid_case_and_ignores_a_failing_assert(case, tmp_path):
    """The C of the other cases is built and run in compiler/c/test_rendering.py."""
    arguments = ["render", str(write_case(case, tmp_path))]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    if "failed_assert" in case:
        assert (result.exit_code, "void kernel(" in result.stdout) == (0, True)
    else:
        assert fault(case, result.exit_code, result.stdout, result.stderr) is None


@each_of(VALID_CASES)
def test_a_printed_case_is_the_same_program(case, tmp_path):
    path = write_case(case, tmp_path)
    text = uir.format_program(uir.parse_file(path))
    path.write_text(text)
    assert uir.format_program(uir.parse_file(path)) == text
    result = CliRunner().invoke(app, ["run", "--backend", "interpreter", str(path)])
    assert fault(case, result.exit_code, result.stdout, result.stderr) is None
