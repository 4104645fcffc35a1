"""`python -m warplock script.py`: runs a program, and checks each kernel that it compiles."""

import argparse
import os
import runpy
import sys

from warplock import _gate, watch


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m warplock",
        description="Runs a Python program, and checks each GPU kernel that it compiles before its launch.",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", help="a script, or with -m a module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program")
    options = parser.parse_args()
    if not options.is_module and not os.path.exists(options.program):
        parser.error(f"cannot open {options.program}; the command `warplock` checks files and folders")
    # argparse would drop a `--` that is meant for the program.
    sys.argv = sys.argv[sys.argv.index(options.program, 1) :]
    watch()
    try:
        if options.is_module:
            runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(options.program))
            runpy.run_path(os.path.abspath(options.program), run_name="__main__")
    finally:
        for line in _gate.summary():
            print(f"warplock: {line}", file=sys.stderr)


if __name__ == "__main__":
    main()
