"""Run a script or a module, with its `import statsmodels` answered by linmod."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from linmod.statsmodels import install, report


def _find(name: str, is_module: bool) -> tuple[ModuleType, CodeType] | None:
    """An empty `__main__` and its code, with `sys.path` and `sys.argv` as Python would set them.

    `runpy` would take that module away before the script's threads and exit handlers have run.
    """
    main, spec = ModuleType("__main__"), None
    vars(main).update(__builtins__=builtins, __cached__=None)
    if is_module:
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{name}.__main__")
    elif os.path.exists(name):
        path = os.path.abspath(name)
        spec = importlib.machinery.PathFinder.find_spec("__main__", [path])  # a folder or a zip file
        if sys.path[0] in ("", os.getcwd()):  # which our own `-m` put there
            sys.path[0] = path if spec else os.path.dirname(os.path.realpath(path))
        if spec is None and not os.path.isdir(path):
            main.__file__ = path
            return main, compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    if spec is None:
        return None
    loader: Any = spec.loader
    vars(main).update(__file__=spec.origin, __spec__=spec, __package__=spec.parent, __loader__=loader)
    if is_module:
        sys.argv[0] = str(spec.origin)
    return main, loader.get_code(spec.name)


def main() -> None:
    parser = argparse.ArgumentParser("python -m linmod.statsmodels", description=__doc__)
    parser.add_argument("--report", action="store_true", help="at the end, list on stderr what ran where")
    parser.add_argument("-m", action="store_true", help="the name is a module's, as for python -m")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    install()
    sys.argv = sys.argv[sys.argv.index(options.script, 1) :]
    try:
        if (found := _find(options.script, options.m)) is None:
            parser.error(f"there is no {'module' if options.m else 'script'} {options.script!r}")
        sys.modules["__main__"], code = found
        exec(code, vars(sys.modules["__main__"]))
    except Exception as error:  # as Python reports it, from the script's first frame
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
    finally:
        if options.report:
            sys.stdout.flush()
            print(report(), file=sys.stderr)


if __name__ == "__main__":
    main()
