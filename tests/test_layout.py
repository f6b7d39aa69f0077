"""The rules of the house."""

import ast
import sys

from support.world import REPO

from hermesd_tmp import __version__

LAYERS = [
    "errors",
    "events rules",
    "linux protocol",
    "settings",
    "state",
    "cache",
    "survey",
    "cleanup",
    "report",
    "service",
    "client",
    "api daemon",
    "cli __main__",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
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
            elif part in ("rules", "protocol"):
                assert top not in ("time", "datetime", "socket", "asyncio", "pathlib"), path


def test_the_pkgbuild_has_this_version():
    assert f"\npkgver={__version__}\n" in (REPO / "packaging/PKGBUILD").read_text()
