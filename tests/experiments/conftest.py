"""Fixtures for the experiment tests, all of which use synthetic data."""

import json

import pytest


@pytest.fixture
def analyze_table(run_cli):
    """Return a function that runs `ab analyze` on a data frame.

    The function returns the parsed JSON output, or standard error if `exit_code` is 1.
    """

    def analyze_table(frame, options="--metric plays --covariate before", exit_code=0):
        frame.write_parquet("test.parquet")
        output = run_cli(f"ab analyze test.parquet {options} --json", exit_code)
        return output.err if exit_code == 1 else json.loads(output.out)

    return analyze_table
