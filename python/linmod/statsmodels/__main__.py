"""Run a script or a module, with its `import statsmodels` answered by linmod."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from linmod.statsmodels import install, report


def main() -> None:
    parser = argparse.ArgumentParser("python -m linmod.statsmodels", description=__doc__)
    parser.add_argument("--report", action="store_true", help="at the end, list on stderr what ran where")
    parser.add_argument("-m", action="store_true", help="the name is a module's, as for python -m")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    if not (options.m or os.path.exists(options.script)):
        parser.error(f"there is no file {options.script!r}")
    install()
    sys.argv = sys.argv[sys.argv.index(options.script) :]
    try:
        if options.m:
            runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        else:
            if sys.path[0] in (
                "",
                os.getcwd(),
            ):  # `-m` put it where `python script.py` has the script's folder
                sys.path[0] = os.path.dirname(os.path.realpath(options.script))
            runpy.run_path(options.script, run_name="__main__")
    finally:
        if options.report:
            sys.stdout.flush()
            print(report(), file=sys.stderr)


if __name__ == "__main__":
    main()
