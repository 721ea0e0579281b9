"""Checking the result of a command."""


def is_cli_error(result, expected_text):
    """Return whether `result`, from `run_cli`, is a failure whose only output is one line with `expected_text`."""
    exit_code, stdout, stderr = result
    return exit_code != 0 and not stdout and len(stderr.splitlines()) == 1 and expected_text in stderr
