"""Each library's private API stays in its one module, as docs/patches.md says."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
# By module: the imports that it alone may make.
HOMES = {
    "cluster/private.py": r"ray\.(?!train|tune|air)(experimental\b|(.*\.)?_)",
    "execute/private_tune.py": (
        r"ray\.(tune|air)\.(execution|experiment|progress_reporter|(.*\.)?_)"
    ),
    "execute/private_train.py": r"ray\.train\.(v2|backend|(.*\.)?_)",
    "config/hydra_private.py": (
        r"hydra\.(version|core\.(?!config_loader|config_store|override_parser)|(.*\.)?_)"
        r"|omegaconf\.(base|(.*\.)?_)"
    ),
    "integrations/lightning/private/__init__.py": r"(pytorch_)?lightning\.(.*\.)?_",
    "integrations/lightning/private/hooks.py": r"mlflow\.tracking\.fluent|wandb\.sdk",
    "integrations/transformers/saver.py": r"transformers\.(.*\.)?_",
    "trial/environment.py": r"torch\.(.*\.)?_",
    "processes/private.py": r"multiprocessing\.util|atexit\._",
    "views/optuna_study.py": r"optuna\.(.*\.)?_",
    "search/hebo_model.py": r"hebo\b",
    "patching.py": r"wrapt\.wrap_|unittest\.mock\.patch\.object",
}
# Documented, in spite of their underscores.
PUBLIC = re.compile(r"__\w+__|_exit|_asdict|_replace|_fields|_[a-z]+_")


def dotted_names(tree: ast.AST) -> Iterator[str]:
    """What is imported, what is reached through an import, and strings that look like either."""
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield prefix + alias.name
                imported[alias.asname or alias.name] = prefix + alias.name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not PUBLIC.fullmatch(node.attr):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported:
                yield f"{imported[first]}.{rest}"
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w+(\.\w+)+", str(node.value)):
            yield str(node.value)


def private_members(tree: ast.AST) -> Iterator[str]:
    """Underscored keyword arguments, and underscored attributes that the module does not define."""
    own = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            own.add(ast.unparse(node.target))
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword):
            name = node.arg or ""
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            name = node.attr
        else:
            continue
        if name.startswith("_") and name not in own and not PUBLIC.fullmatch(name):
            yield name


def strays(module: str, text: str) -> set[str]:
    tree = ast.parse(text)
    others = "|".join(f"(?:{pattern})" for home, pattern in HOMES.items() if home != module)
    found = {name for name in dotted_names(tree) if re.match(others, name)}
    return found if module in HOMES else found | set(private_members(tree))


def test_private_apis_stay_in_their_modules():
    modules = {p.relative_to(SOURCE).as_posix(): p for p in SOURCE.rglob("*.py")}
    modules = {name.removeprefix("sweep/"): path for name, path in modules.items()}
    assert HOMES.keys() <= modules.keys()
    found = {name: strays(name, path.read_text()) for name, path in modules.items()}
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("api.py", "def f():\n    from ray.train.v2.api import config"),
        ("api.py", "from hydra.core import utils"),
        ("api.py", "import ray\nray.experimental.internal_kv"),
        ("api.py", "import_module('torch._dynamo')"),
        ("api.py", "trainer.strategy._launcher = None"),
        ("api.py", "ray.init(_temp_dir=folder)"),
        ("api.py", "from unittest.mock import patch\npatch.object(module, 'name', None)"),
        ("cluster/private.py", "from ray.tune.execution import tune_controller"),
    ],
)
def test_the_check_sees_each_kind_of_use(module, text):
    assert strays(module, text)
