"""`python evolver_call.py FILE MODULE FUNCTION INPUT OUTPUT` runs a function as a harness."""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _load(file: str, name: str) -> Any:
    """Imports it under its dotted name, so that relative imports work."""
    folder = os.path.dirname(file)
    in_package = os.path.exists(os.path.join(folder, "__init__.py"))
    # Its siblings are importable as for a script, but a package's `types.py` must not hide the real one.
    sys.path.insert(len(sys.path) if in_package else 0, folder)
    if name and name not in sys.modules:
        __import__(name)
        return sys.modules[name]
    from importlib.machinery import SourceFileLoader

    module = sys.modules["_harness"] = type(sys)("_harness")
    module.__file__ = file
    SourceFileLoader("_harness", file).exec_module(module)
    return module


def _call(function: Any, value: object) -> Any:
    """An input with several fields fills the parameters of a function that needs several."""
    if isinstance(value, dict):
        plain = getattr(function, "__wrapped__", function)
        code = getattr(plain, "__code__", None)
        if code is not None:
            names = code.co_varnames[
                hasattr(function, "__self__") : code.co_argcount + code.co_kwonlyargcount
            ]
            if len(value) > 1 and set(value) <= set(names):
                return function(**value)
    return function(value)


async def _awaited(result: Any) -> object:
    return await result


def _as_json(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(type(value), "__members__"):
        return value.value
    raise TypeError(f"the function returned a {type(value).__name__}, which is not JSON")


def main(file: str, module: str, name: str, input_file: str, output_file: str) -> None:
    with open(input_file, encoding="utf-8") as source:
        task = json.load(source)
    sys.argv = [file]
    function = _load(file, module)
    for part in name.split("."):
        if not hasattr(function, part):
            sys.exit(f"{os.path.basename(file)} has no function {name}.")
        function = getattr(function, part)
    result = _call(function, task["input"])
    if hasattr(result, "__await__"):
        # Not an import statement, or warm start would load asyncio for every harness.
        result = __import__("asyncio").run(_awaited(result))
    text = json.dumps({"id": task["id"], "output": result}, default=_as_json)
    with open(output_file, "w", encoding="utf-8") as target:
        target.write(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
