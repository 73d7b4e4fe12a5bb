"""Imports between the package's folders go one way."""

import ast
from pathlib import Path

import mdlt_timm

PACKAGE = Path(mdlt_timm.__file__).parent
ORDER = ["errors", "runtime", "runs", "config", "data", "methods", "evaluation", "models"]
# Training and inference stand beside reporting and the integrations. They meet in the pipeline.
MAY_IMPORT = {name: {*ORDER[:number]} for number, name in enumerate(ORDER)}
MAY_IMPORT |= {name: {*ORDER} for name in ("training", "inference", "reporting")}
MAY_IMPORT["integrations"] = {*ORDER, "reporting"}
MAY_IMPORT["methods"] = {"errors", "config"}
for top in ("pipeline", "sweeps", "cli"):
    MAY_IMPORT[top] = {*MAY_IMPORT}


def imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_each_folder_imports_only_those_below_it():
    wrong = []
    for file in PACKAGE.rglob("*.py"):
        folder = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if folder in ("__init__", "__main__"):
            continue
        for name in imports(file):
            if name[0] == "mdlt_timm" and name[1:] and name[1] not in {folder, *MAY_IMPORT[folder]}:
                wrong.append((file.name, name))
            if name[0] == "accelerate" and folder != "runtime" and file.name != "tracker.py":  # W&B's tracker is its
                wrong.append((file.name, name))
    assert wrong == []
