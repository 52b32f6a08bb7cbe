"""Gathers a promptfoo suite's tests, each with `defaultTest` laid under it and its variables unfolded."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evolver.errors import InputError
from evolver.tasks.limits import MAX_TASKS, check_value, too_many
from evolver.tasks.promptfoo.assertions import AssertionReader
from evolver.tasks.promptfoo.files import FILE, SuiteFiles, follow_pointer, is_reference
from evolver.tasks.promptfoo.javascript import as_output
from evolver.tasks.promptfoo.templates import fill_variables, names_in
from evolver.tasks.rows import TaskRow
from evolver.types.assertions import OutputAssertion
from evolver.types.base import Json
from evolver.wording import clipped

_CONFIG_KEYS = ("tests", "defaultTest", "scenarios", "prompts", "providers")
_TEST_KEYS = ("vars", "assert", "options", "description", "metadata", "threshold")
_ABOUT_THE_APP = ("provider", "providers", "prompts")
"""The harness takes their place."""
_UNSUPPORTED_OPTIONS = (
    "transform",
    "postprocess",
    "transformVars",
    "rubricPrompt",
    "prefix",
    "suffix",
    "storeOutputAs",
)


class Test(NamedTuple):
    place: str
    variables: dict[str, Json]
    assertions: list[OutputAssertion]


class PromptfooSuite:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.config: dict[str, Json] = {}
        """Empty for a file of tests alone."""
        self.has_thresholds = False
        self.files = SuiteFiles(path, encoding)
        self.assertions = AssertionReader(self.files)
        self._path = path
        written = list(self._in_file(path, top=True))
        default = self.files.follow(self.config.get("defaultTest") or {}, path.name)
        self._default = self._checked(default, f"{path.name}, defaultTest")
        tests = itertools.chain.from_iterable(map(self._unfolded, written))
        self.tests = list(itertools.islice(tests, MAX_TASKS + 1))
        if len(self.tests) > MAX_TASKS:
            raise too_many(path.name)

    def variables_in_prompts(self) -> set[str]:
        """As far as the prompts can be read. They are the harness's own, so their files stay unhidden."""
        prompts = self.config.get("prompts") or []
        files = SuiteFiles(self._path, None)
        names = set()
        for prompt in _as_list(prompts):
            if isinstance(prompt, dict):
                prompt = prompt.get("raw") or prompt.get("id")
            if not isinstance(prompt, str):
                continue
            names |= names_in(prompt)
            if is_reference(prompt):
                with suppress(InputError):
                    for path in files.find(prompt, ""):
                        names |= names_in(files.text(path))
        return names

    def _in_file(self, path: Path, *, top: bool = False) -> Iterator[TaskRow]:
        if (rows := self.files.table(path)) is not None:
            yield from rows
            return
        numbers = itertools.count(1)
        for document in self.files.documents(path):
            if top and _is_config(document):
                self.config = document
                _refuse_keys(document, ("scenarios", "extensions", "redteam"), path.name)
                document = document.get("tests")
            for item in _as_list(document):
                place = f"{path.name}, test {next(numbers)}"
                if top and isinstance(item, str):
                    for found in self.files.find(item, path.name):
                        yield from self._in_file(found)
                elif item is not None:
                    yield TaskRow(place, item)

    def _checked(self, written: Json, place: str) -> dict[str, Json]:
        """With `vars`, `assert` and `options` always there."""
        check_value(written, place)
        test = self._mapping(written, "a test", place)
        _refuse_keys(test, tuple(key for key in test if key not in (*_TEST_KEYS, *_ABOUT_THE_APP)), place)
        options = self._mapping(test.get("options"), "options", place)
        _refuse_keys(options, _UNSUPPORTED_OPTIONS, place)
        self.has_thresholds |= test.get("threshold") not in (None, "")
        variables = test.get("vars")
        if isinstance(variables, str):
            variables = self.files.follow(FILE + variables.removeprefix(FILE), place)
        assertions = []
        for item in _as_list(test.get("assert") or []):
            found = self.files.follow(follow_pointer(item, self.config, place), place)
            assertions += [follow_pointer(one, self.config, place) for one in _as_list(found)]
        return {"vars": self._mapping(variables, "vars", place), "assert": assertions, "options": options}

    def _mapping(self, written: Json, what: str, place: str) -> dict[str, Json]:
        value = follow_pointer(written, self.config, place)
        if value is not None and not isinstance(value, dict):
            raise InputError(
                f"{place}: {what} must be a mapping, and this is {clipped(as_output(value))}.",
                "A test looks like {vars: {question: Hi}, assert: [{type: contains, value: Hello}]}.",
            )
        return value or {}

    def _unfolded(self, row: TaskRow) -> Iterator[Test]:
        """A variable with a list of texts, or a glob, makes one test for each."""
        test, default, place = self._checked(row.values, row.place), self._default, row.place
        options = default["options"] | test["options"]
        written = test["assert"]
        if not test["options"].get("disableDefaultAsserts"):
            written = default["assert"] + written
        variables = default["vars"] | test["vars"]
        choices = [self._values(value, options, place) for value in variables.values()]
        if math.prod(map(len, choices)) > MAX_TASKS:
            raise too_many(place)
        for values in itertools.product(*choices):
            chosen = fill_variables(dict(zip(variables, values, strict=True)))
            yield Test(place, chosen, [self.assertions.read(one, chosen, place) for one in written])

    def _values(self, value: Json, options: dict[str, Json], place: str) -> list[Json]:
        if is_reference(value):
            return [self.files.content(path) for path in self.files.find(value, place)]
        is_texts = isinstance(value, list) and value and isinstance(value[0], str)
        if is_texts and not options.get("disableVarExpansion"):
            return [self.files.follow(item, place) for item in value]
        return [value]


def _is_config(document: Json) -> bool:
    if not isinstance(document, dict) or "vars" in document or "assert" in document:
        return False
    return any(key in document for key in _CONFIG_KEYS)


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _refuse_keys(mapping: dict[str, Json], keys: tuple[str, ...], place: str) -> None:
    for key in keys:
        if mapping.get(key) not in (None, "", []):
            raise InputError(
                f"{place}: evolver cannot run promptfoo's tests with `{clipped(key)}`.",
                "Remove it, or let the harness do that. A test has `vars` and `assert`. "
                "Tasks that are not promptfoo's need another --scorer.",
            )
