"""Checks of an operator against its own examples, for the tests of whoever declares one."""

from shapewright.testing.checks import (
    REDUCED_PRECISION,
    check_back_ends,
    check_build_and_run,
    check_declaration,
    check_operator,
    check_reference,
    check_round_trip,
)
from shapewright.testing.examples import (
    available_devices,
    example_cases,
    example_contract,
    example_input,
    example_params,
    operator_params,
)

__all__ = [
    "REDUCED_PRECISION",
    "available_devices",
    "check_back_ends",
    "check_build_and_run",
    "check_declaration",
    "check_operator",
    "check_reference",
    "check_round_trip",
    "example_cases",
    "example_contract",
    "example_input",
    "example_params",
    "operator_params",
]


def __dir__() -> list[str]:
    return __all__
