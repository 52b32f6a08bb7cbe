"""Loads a suite: one YAML file, or a folder with `suite.yaml` and `cases/`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evolver.backends.registry import agent_names
from evolver.errors import InputError
from evolver.suites.agent.scenario import Scenario
from evolver.suites.assertions import Assertion
from evolver.suites.config_layers import ConfigLayer, check_ready, merge
from evolver.suites.field_types import Text, flag_choice
from evolver.suites.report import Reference, Step
from evolver.suites.schema import (
    JUDGES_AT_ONCE,
    CaseEntry,
    CaseFile,
    GradingFile,
    JudgeBlock,
    MatrixEntry,
    PipelineBlock,
    ReferenceEntry,
    SuiteFile,
)
from evolver.suites.validation import Location, shown
from evolver.suites.yaml_file import read_yaml
from evolver.types.base import Json

MAX_RUNS = 100_000
_STEP_OUTPUTS = {"run": "report.json", "grade": "grading.json", "envelope": "envelope.json"}
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Case:
    id: str
    prompt: str
    assertions: list[Assertion]
    expectations: list[str]
    repetitions: int
    settings: ConfigLayer
    category: str | None
    notes: str | None
    reference: Reference | None
    ratings: dict[str, float] | None


@dataclass(frozen=True)
class MatrixCell:
    label: str
    axes: dict[str, str] | None
    settings: ConfigLayer


@dataclass(frozen=True)
class JudgeConfig:
    agent: str | None = None
    layers: tuple[ConfigLayer, ...] = ()
    max_concurrent: int = JUDGES_AT_ONCE
    instruction: str = ""
    folder: Path | None = None
    """Of the suite or the grading file that was named for it."""


@dataclass(frozen=True)
class Suite:
    files: list[Path]
    """The main file, then the case files."""
    agent: str
    defaults: ConfigLayer
    cases: list[Case]
    matrix: list[MatrixCell]
    judge: JudgeConfig
    """Its own `judge:` block, or else that of a `grading.yaml` beside it."""
    pipeline: dict[str, dict[str, Json]] | None
    """Each configured step's settings, with absolute paths."""

    @property
    def folder(self) -> Path:
        return self.files[0].absolute().parent

    def pairs(self) -> list[tuple[Case, MatrixCell]]:
        return [(case, cell) for case in self.cases for cell in self.matrix]

    def scenario(self, case: Case, cell: MatrixCell) -> Scenario:
        return merge(self.agent, case.prompt, [self.defaults, case.settings, cell.settings])

    def check_ready(self, environ: Mapping[str, str]) -> None:
        for case, cell in self.pairs():
            check_ready(self.agent, [self.defaults, case.settings, cell.settings], environ)


def load_suite(path: Path, agent: str | None = None) -> Suite:
    """`agent` takes the place of the suite's own `adapter`."""
    main, *case_files = files = _files_of(path)
    folder = main.absolute().parent
    file = read_yaml(main)
    top, location = file.read_as(SuiteFile, folder), file.location
    entries = _numbered(top.cases, location.at("cases"))
    for case_file in case_files:
        entries += _cases_in(case_file, folder)
    if not entries and top.judge:
        hint = "If it is a grading file, pass it to `evolver suite grade REPORT --config`."
        raise location.error("it has a judge and no cases", hint)
    if not entries:
        hint = "List them under `cases:`, or in files in cases/."
        raise location.at("cases").error("the suite has no cases", hint)
    _refuse_duplicates("id", [(entry.id, place) for entry, place in entries])
    suite = Suite(
        files=files,
        agent=flag_choice("--adapter", agent, agent_names()) if agent else top.adapter,
        defaults=ConfigLayer(top.default_config, location.at("defaultConfig")),
        cases=[_case(entry, place) for entry, place in entries],
        matrix=_matrix(top.matrix, location.at("matrix")),
        judge=_judge(top.judge, location.at("judge"), folder) if top.judge else _judge_beside(main),
        pipeline=_pipeline(top.pipeline, folder) if top.pipeline else None,
    )
    runs = len(suite.matrix) * sum(case.repetitions for case in suite.cases)
    if runs > MAX_RUNS:
        raise location.error(f"the suite makes {runs:,} runs, and {MAX_RUNS:,} is the most", "Split it up.")
    return suite


def load_judge(path: Path) -> JudgeConfig:
    """The `judge:` block of a `grading.yaml`."""
    file, folder = read_yaml(path), path.absolute().parent
    block = file.read_as(GradingFile, folder).judge
    if block is None:
        return JudgeConfig(folder=folder)
    return _judge(block, file.location.at("judge"), folder)


def load_expectations(path: Path) -> dict[str, list[str]]:
    return read_yaml(path).read_as(dict[str, list[Text]], path.parent)


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():
        found = [path / f"suite{ending}" for ending in _YAML if (path / f"suite{ending}").is_file()]
        if not found:
            raise InputError(f"{path} has no suite.yaml.", "Add one, or name the suite's file itself.")
        path = found[0]
    if path.stem != "suite":
        return [path]
    cases = [file for file in (path.parent / "cases").rglob("*") if file.suffix in _YAML and file.is_file()]
    return [path, *sorted(cases, key=str)]


def _numbered(entries: list[CaseEntry], location: Location) -> list[tuple[CaseEntry, Location]]:
    return [(entry, location.at(n)) for n, entry in enumerate(entries)]


def _cases_in(path: Path, folder: Path) -> list[tuple[CaseEntry, Location]]:
    """The file holds a list, `cases:` with a list, or one case."""
    file = read_yaml(path)
    if not isinstance(file.value, dict):
        return _numbered(file.read_as(CaseFile, folder).cases, file.location)
    if "cases" in file.value:
        return _numbered(file.read_as(CaseFile, folder).cases, file.location.at("cases"))
    return [(file.read_as(CaseEntry, folder), file.location)]


def _case(entry: CaseEntry, location: Location) -> Case:
    return Case(
        id=entry.id,
        prompt=entry.prompt,
        assertions=entry.assertions,
        expectations=entry.expectations,
        repetitions=entry.repetitions,
        settings=ConfigLayer(entry.config, location.at("config")),
        category=entry.category,
        notes=entry.notes,
        reference=_reference(entry.reference_trajectory),
        ratings=entry.human_ratings or None,
    )


def _reference(entry: ReferenceEntry | None) -> Reference | None:
    if entry is None:
        return None
    steps = [Step(tool_name=step.tool_name, tool_input=step.tool_input) for step in entry.steps]
    return Reference(tool_name_mode=entry.tool_name_mode, steps=tuple(steps))


def _matrix(entries: list[MatrixEntry] | None, location: Location) -> list[MatrixCell]:
    if entries is None:
        return [MatrixCell("default", None, ConfigLayer())]
    _refuse_duplicates("label", [(entry.label, location.at(n)) for n, entry in enumerate(entries)])
    return [
        MatrixCell(entry.label, entry.axes or None, ConfigLayer(entry.config, location.at(n, "config")))
        for n, entry in enumerate(entries)
    ]


def _refuse_duplicates(key: str, names: Sequence[tuple[str, Location]]) -> None:
    seen: dict[str, Location] = {}
    for name, location in names:
        if name in seen:
            problem = f"duplicate {key} {shown(name)}, first used at {seen[name].at(key).where}"
            raise location.at(key).error(problem, f"Rename one, for example to {name[:80]}-2.")
        seen[name] = location


def _judge_beside(main: Path) -> JudgeConfig:
    path = main.with_name("grading.yaml")
    return load_judge(path) if path.is_file() else JudgeConfig(folder=main.absolute().parent)


def _judge(block: JudgeBlock, location: Location, folder: Path) -> JudgeConfig:
    values = dict(block.config)
    if "env" in values:
        values["env"] = {name: _key_file(text, folder) for name, text in values["env"].items()}
    return JudgeConfig(
        agent=block.adapter,
        layers=(ConfigLayer(values, location),),
        max_concurrent=block.max_concurrent,
        instruction=block.system_instruction,
        folder=folder,
    )


def _key_file(text: str, folder: Path) -> str:
    """A judge's variable may name a key file from the judge's own folder."""
    return os.path.abspath(folder / text) if text.startswith(("./", "../")) else text


def _pipeline(block: PipelineBlock, folder: Path) -> dict[str, dict[str, Json]]:
    steps = block.model_dump(by_alias=True, exclude_none=True)
    return {name: {"output": folder / _STEP_OUTPUTS[name], **step} for name, step in steps.items()}
