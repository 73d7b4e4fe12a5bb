"""Time mdlt against a stated baseline, both in one run, and print the ratio with the time of each phase.

    python tools/benchmark.py CASE [--json]

`speedup` is the baseline's time over ours. Where the baseline is a limit, such as the bare backbone, it is below 1.
"""

import argparse
import importlib
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CASES = {
    "pacs-lt-cpu": "job",
    "pacs-mlt": "job",
    "domainnet-mlt": "job",
    "training": "training",
    "inference": "inference",
    "penalties": "penalties",
    "loader": "loader",
    "commands": "commands",
    "prepare": "prepare",
    "scale": "scale",
}


def show(result: dict[str, Any], indent: str = "") -> None:
    for name, value in result.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            show(value, indent + "  ")
        else:
            print(f"{indent}{name}: {value:.4g}" if isinstance(value, float) else f"{indent}{name}: {value}")


def main() -> None:
    sys.path[0] = str(ROOT)
    from mdlt_timm.runtime import process

    process.own()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cases = parser.add_subparsers(dest="case", required=True)
    for name, home in CASES.items():
        case = cases.add_parser(name, help=f"see tools/cases/{home}.py")
        if name in sys.argv[1:2]:
            module = importlib.import_module(f"tools.cases.{home}")
            case.description = module.__doc__
            case.add_argument("--json", action="store_true")
            module.add_arguments(case)
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        result = {"case": args.case, **module.run(args)}

    from tools.timing import hardware

    result["hardware"] = hardware()
    if args.json:
        print(json.dumps(result))
    else:
        show(result)


if __name__ == "__main__":
    main()
