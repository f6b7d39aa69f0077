"""The rules of the house."""

import ast
import dataclasses
import graphlib
import re
import sys

from support.world import REPO

from hermesd_tmp import __version__
from hermesd_tmp.cache.home import Health

LAYERS = [
    "errors hermes_plugin text",
    "events names protocol quantities",
    "linux",
    "settings",
    "state",
    "cache",
    "prune",
    "usage",
    "pressure",
    "report",
    "notify",
    "service",
    "client",
    "api daemon mcp",
    "cli __main__",
]
# The files that decide, and what they may import from outside the package.
RULES = [
    "cache/marks",
    "names",
    "notify/episodes",
    "pressure/policy",
    "pressure/relief_rules",
    "prune/verdict",
    "quantities",
    "settings/values",
    "text",
    "usage/fall",
    "usage/forecast",
    "usage/leak_rules",
]
PURE = ("bisect", "collections", "dataclasses", "enum", "itertools", "math", "operator", "re", "typing", "zlib")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_only_go_down():
    rank = {part: number for number, layer in enumerate(LAYERS) for part in layer.split()} | {"__version__": -1}
    for path in (REPO / "hermesd_tmp").rglob("*.py"):
        part = path.relative_to(REPO / "hermesd_tmp").parts[0].removesuffix(".py")
        for top, _, rest in (name.partition(".") for name in imports_of(path)):
            if part == "hermes_plugin":
                assert top in sys.stdlib_module_names
            elif top == "hermesd_tmp" and part != "__init__":
                assert rank[rest.partition(".")[0]] <= rank[part], (path, rest)
            elif part == "protocol":
                assert top not in ("time", "datetime", "socket", "asyncio", "pathlib"), path


def test_no_imports_go_round_in_a_circle():
    files = {".".join(path.relative_to(REPO).with_suffix("").parts): path for path in sources("")}
    needs = {
        module: {each for name in imports_of(path) for each in (name, name.rpartition(".")[0]) if each in files}
        for module, path in files.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) == set(files)


def sources(*folders):
    return [path for folder in folders for path in (REPO / "hermesd_tmp" / folder).rglob("*.py")]


def calls_in(path):
    return {ast.unparse(node.func) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)}


def test_the_rules_touch_no_disk():
    for path in (REPO / f"hermesd_tmp/{name}.py" for name in RULES):
        modules = {name.partition(".")[0] for name in imports_of(path)}
        assert modules <= {*PURE, "hermesd_tmp", "os"}, path
        assert not [name for name in imports_of(path) if name.startswith("os.")] and "open" not in calls_in(path)
        assert {call for call in calls_in(path) if call.startswith("os.")} <= {"os.fsencode", "os.fsdecode"}, path


def test_only_the_door_deletes():
    for path in sources(""):
        name = str(path.relative_to(REPO / "hermesd_tmp"))
        if calls_in(path) & {"Remover", "Staging", "Cleanup", "trim"}:
            assert name == "prune/cleanup.py"
        if "hermesd_tmp.linux.removal" in imports_of(path) or "disk.punch_hole" in calls_in(path):
            assert name.startswith("prune/")


def test_only_a_root_builds_a_path_into_a_cache():
    for path in sources("cache", "prune", "usage", "notify", "report", "service", "daemon", "cli", "state"):
        strings = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.JoinedStr | ast.Call)]
        assert not [node for node in strings if re.search(r"\}/cache/|'cache/", ast.unparse(node))], path


def test_a_suppress_covers_one_statement_and_names_its_race():
    """By a comment, unless the exception says it all."""
    plain = {"FileNotFoundError", "FileExistsError", "NotADirectoryError", "KeyError", "queue.Full"}
    for path in sources(""):
        lines = path.read_text().splitlines()
        for block in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.With)):
            for call in (item.context_expr for item in block.items if "suppress(" in ast.unparse(item)):
                assert sum(isinstance(node, ast.stmt) for node in ast.walk(block)) == 2, (path, block.lineno)
                assert "#" in lines[block.lineno - 1] or set(map(ast.unparse, call.args)) <= plain, (path, block.lineno)


def test_each_field_of_health_has_one_writer():
    writers = [
        (field, path)
        for path in sources("")
        for field in set(re.findall(r"health\.(\w+)(?: \W?= |\.append)", path.read_text()))
    ]
    assert len(writers) == len(dict(writers)) == len(dataclasses.fields(Health))


def test_the_pkgbuild_has_this_version():
    assert f"\npkgver={__version__}\n" in (REPO / "packaging/PKGBUILD").read_text()
