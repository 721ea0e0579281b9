"""Fail if the tests reach no function of some module. Importing a module does not count as reaching it.

Usage: python -m scripts.check_coverage COVERAGE_JSON
"""

import json
import sys
from pathlib import Path


def find_unreached_modules(report: dict) -> list[str]:
    """Return the files of coverage.py's JSON `report` that have statements, none of which ran inside a function.

    A file without functions is reached if it was imported.
    """
    unreached_paths = []
    for path, file_report in report["files"].items():
        # The region named "" is the module's top level.
        functions = [region for name, region in file_report["functions"].items() if name]
        has_statements = file_report["summary"]["num_statements"] > 0
        if has_statements and not any(region["executed_lines"] for region in functions or [file_report]):
            unreached_paths.append(path)
    return unreached_paths


if __name__ == "__main__":
    if paths := find_unreached_modules(json.loads(Path(sys.argv[1]).read_text("utf-8"))):
        sys.exit(f"No test reaches these modules: {', '.join(paths)}")
    print("The tests reach every module.")
