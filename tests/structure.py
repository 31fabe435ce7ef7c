"""The rules of the package's layout. Each yields its breaches in a `Package`, which is read, never run."""

import ast
import graphlib
from importlib.util import resolve_name

# A part may import those on earlier rows, but none beside it. "kind" is each folder of `estimators`.
ORDER = [
    "_native errors",
    "settings families datasets report",
    "plot",
    "data",
    "formula",
    "design",
    "model",
    "grouped",
    "saving",
    "fitting",
    "inference",
    "diagnostics",
    "estimators",
    "kind",
    "protocol",
    "__init__",
    "sklearn statsmodels",
]
RANK = {part: rank for rank, row in enumerate(ORDER) for part in row.split()}
# Who may import by name: a fit's convenience methods, the functions that load on first use,
# `import_extra`, whose own callers are checked, and the switch, which pairs modules with statsmodels' own.
IMPORT_BY_NAME = {
    "linmod.model.layers",
    "linmod",
    "linmod.errors",
    "linmod.statsmodels.switch.namesakes",
    "linmod.statsmodels.switch.calls",
}
# The engine, and the members that Python gives a named tuple.
PUBLIC = {"_native", "_replace", "_asdict", "_fields", "_field_defaults", "_make"}


class Package:
    """Parsed modules, from their source under paths such as `model/fit.py`."""

    def __init__(self, sources):
        self.trees, self.folders = {}, set()
        for path, source in sources.items():
            name = "linmod." + path.rpartition(".")[0].replace("/", ".")
            self.trees[name.removesuffix(".__init__")] = ast.parse(source)
            self.folders.add(name.rpartition(".")[0])

    def part(self, module):
        """The top-level file or folder that holds a module, or else its kind's folder."""
        path = module.split(".")[1:] or ["__init__"]
        if path[0] == "estimators" and ".".join(["linmod", *path[:2]]) in self.folders:
            return "/".join(path[:2])
        return path[0]

    def home(self, dotted):
        """The module that a dotted name is, or is in; None outside the package."""
        while dotted and dotted not in self.trees:
            dotted = dotted.rpartition(".")[0]
        return dotted or None

    def imports(self, module):
        """The line, the name bound and the dotted name of each import that can run, in functions too."""
        folder = module if module in self.folders else module.rpartition(".")[0]
        for node in running(self.trees[module]):
            if isinstance(node, ast.Import):
                yield from ((node.lineno, alias.asname or alias.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), folder)
                for alias in node.names:
                    yield node.lineno, alias.asname or alias.name, f"{origin}.{alias.name}"

    def origin(self, module, name):
        """The full name that a name in `module` has where it is defined, through aliases and re-exports."""
        for _, bound, dotted in self.imports(module):
            if f"{name}.".startswith(f"{bound}."):
                dotted += name[len(bound) :]
                home = self.home(dotted)
                return (
                    dotted if home in (None, dotted, module) else self.origin(home, dotted[len(home) + 1 :])
                )
        return f"{module}.{name}"


def running(node):
    """Every node but those under `if TYPE_CHECKING`."""
    yield node
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) in (
        "TYPE_CHECKING",
        "typing.TYPE_CHECKING",
    )
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from running(child)


def called(node):
    """The last word of the function that a node calls, if it is a call."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in PUBLIC


def cycles(package):
    graph = {module: set() for module in package.trees}
    for module, needs in graph.items():
        for _, _, dotted in package.imports(module):
            if (target := package.home(dotted)) in (None, module):
                continue
            needs.add(target)
            # Importing a module first runs the `__init__` of each folder that the importer is not in.
            while not f"{module}.".startswith(f"{(target := target.rpartition('.')[0] or 'linmod')}."):
                needs.add(target)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        yield " imports ".join(cycle)
        graph[cycle[0]].remove(cycle[1])


def imports_against_the_order(package):
    def rank(part):
        return RANK["kind" if "/" in part else part]

    for module in package.trees:
        own = package.part(module)
        if "/" not in own and own not in RANK:
            yield f"{module} has no place in the order"
            continue
        for line, _, dotted in package.imports(module):
            other = package.part(package.home(dotted) or module)
            if other != own and ("/" in other or other in RANK) and rank(other) >= rank(own):
                yield f"{module}:{line} imports {dotted}"


def imports_by_name(package):
    for module in sorted(package.trees.keys() - IMPORT_BY_NAME):
        aliases = {
            bound for _, bound, dotted in package.imports(module) if dotted == "importlib.import_module"
        }
        for node in running(package.trees[module]):
            if called(node) in {"import_module", "__import__", "import_extra", *aliases}:
                name = getattr(node.args[0], "value", None) if node.args else None
                if not isinstance(name, str) or name.partition(".")[0] in ("linmod", ""):
                    yield f"{module}:{node.lineno} calls {ast.unparse(node)}"


def checks_for_a_kind(package):
    classes = {
        f"{module}.{node.name}": package.part(module)
        for module, tree in package.trees.items()
        for node in ast.walk(tree)
        if "/" in package.part(module) and isinstance(node, ast.ClassDef)
    }
    for module, tree in package.trees.items():
        constants = {ast.unparse(n.targets[0]): n.value for n in tree.body if isinstance(n, ast.Assign)}
        for node in running(tree):
            if called(node) in ("isinstance", "issubclass"):
                tested = [constants.get(ast.unparse(node.args[1]), node.args[1])]
            elif isinstance(node, ast.MatchClass):
                tested = [node.cls]
            elif isinstance(node, ast.Compare):
                of_class = called(node.left) == "type" or getattr(node.left, "attr", None) == "__class__"
                tested = node.comparators if of_class else []
            else:
                continue
            names = {
                ast.unparse(n) for t in tested for n in ast.walk(t) if isinstance(n, ast.Name | ast.Attribute)
            }
            for name in sorted(names):
                if classes.get(package.origin(module, name)) not in (None, package.part(module)):
                    yield f"{module}:{node.lineno} tests for {name}"


def private_names_from_elsewhere(package):
    owners = {}
    for module, tree in package.trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                owners.setdefault(node.name, set()).add(package.part(module))
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                owners.setdefault(getattr(node, "id", None) or node.attr, set()).add(package.part(module))
    for module, tree in package.trees.items():
        own = package.part(module)
        for line, _, dotted in package.imports(module):
            if package.part(package.home(dotted) or module) != own and any(
                map(is_private, dotted.split("."))
            ):
                yield f"{module}:{line} imports {dotted}"
        for node in running(tree):
            name = getattr(node, "attr", None)
            if called(node) in ("getattr", "hasattr") and isinstance(node.args[1], ast.Constant):
                name = node.args[1].value
            if name in owners and is_private(name) and own not in owners[name]:
                yield f"{module}:{node.lineno} reads {name}, of {' or '.join(sorted(owners[name]))}"
