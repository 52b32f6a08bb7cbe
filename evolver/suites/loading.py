"""What a suite may hold, and how it is loaded: from one YAML file, or from `suite.yaml` and `cases/`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, SerializeAsAny, ValidationInfo
from pydantic.alias_generators import to_camel

from evolver.backends.registry import agent_names
from evolver.errors import InputError
from evolver.suites.assertions import WrittenAssertion
from evolver.suites.config_layers import ConfigLayer, ConfigValues, check_config_keys, check_ready, merge
from evolver.suites.field_types import (
    BareText,
    NonEmpty,
    Number,
    Text,
    WrittenModel,
    check_choice,
    flag_choice,
    one_of,
    whole_up_to,
)
from evolver.suites.scenario import AGENTS_AT_ONCE, Scenario
from evolver.suites.validation import Location, shown, validate
from evolver.suites.yaml_file import read_yaml
from evolver.types.base import Json

MAX_RUNS = 100_000
_YAML = (".yaml", ".yml")
MAX_REPETITIONS = 1_000
MAX_CONCURRENT = 256
JUDGES_AT_ONCE = 2


def _from_suite_folder(text: str, info: ValidationInfo) -> Path:
    assert info.context
    return Path(info.context.folder, os.path.expanduser(text))


AgentName: TypeAlias = Annotated[str, PlainValidator(lambda written: check_choice(written, agent_names()))]
Concurrency: TypeAlias = Annotated[int, whole_up_to(MAX_CONCURRENT)]
_StepPath: TypeAlias = Annotated[Text, AfterValidator(_from_suite_folder), SerializeAsAny()]


class ReferenceStepEntry(WrittenModel):
    tool_name: Text
    tool_input: Json = None


class ReferenceEntry(WrittenModel):
    short_form = "steps"

    steps: list[ReferenceStepEntry]
    tool_name_mode: Annotated[str, one_of(["harness", "bare"])] = "harness"


class Case(WrittenModel):
    id: Text
    prompt: Text
    assertions: NonEmpty[WrittenAssertion]
    repetitions: Annotated[int, whole_up_to(MAX_REPETITIONS)] = 5
    expectations: list[Text] = []
    reference_trajectory: ReferenceEntry | None = None
    human_ratings: dict[str, Number] = {}
    category: str | None = None
    notes: str | None = None
    config: ConfigValues = {}

    @property
    def descriptions(self) -> list[str]:
        return [assertion.description for assertion in self.assertions]


class CaseFile(WrittenModel):
    short_form = "cases"

    cases: list[Case]


class MatrixCell(WrittenModel):
    label: Text
    config: ConfigValues = {}
    axes: dict[str, BareText] = {}


class JudgeBlock(WrittenModel):
    adapter: AgentName | None = None
    max_concurrent: Concurrency = Field(default=JUDGES_AT_ONCE, alias="maxConcurrent")
    system_instruction: str = ""
    config: ConfigValues
    """In the file, its keys stand beside the other three."""

    @classmethod
    def prepare(cls, written: Json) -> Json:
        own_keys = [key for key in cls.known_keys(written) if key != "config"]
        check_config_keys(written, also=own_keys)
        own = {key: value for key, value in written.items() if key in own_keys}
        config = {key: value for key, value in written.items() if key not in own_keys}
        return super().prepare(own | {"config": config})


class GradingFile(WrittenModel):
    judge: JudgeBlock | None


class _PipelineStep(WrittenModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_default=True)


class RunStep(_PipelineStep):
    output: _StepPath = "report.json"
    max_concurrent: Concurrency = AGENTS_AT_ONCE


class GradeStep(_PipelineStep):
    output: _StepPath = "grading.json"
    input: _StepPath | None = None
    max_concurrent: Concurrency | None = None


class EnvelopeStep(_PipelineStep):
    output: _StepPath = "envelope.json"
    report: _StepPath | None = None
    grading: _StepPath | None = None
    projection: Annotated[str, one_of(["envelope", "trajectory", "instances"])] = "envelope"
    include_raw_stream_events: bool = False
    no_transcript: bool = False


class PipelineBlock(WrittenModel):
    run: RunStep | None = None
    grade: GradeStep | None = None
    envelope: EnvelopeStep | None = None

    @classmethod
    def prepare(cls, written: Json) -> Json:
        """Keeps a step that is named with no settings, so that it still runs."""
        given = super().prepare(written)
        return {name: given.get(name, {}) for name in written}


class SuiteFile(WrittenModel):
    adapter: AgentName = "claude-code"
    default_config: ConfigValues = Field(default={}, alias="defaultConfig")
    matrix: NonEmpty[MatrixCell] = Field(default_factory=lambda: [MatrixCell(label="default")])
    cases: list[Case] = []
    judge: JudgeBlock | None = None
    pipeline: PipelineBlock | None = None


@dataclass(frozen=True)
class JudgeConfig:
    agent: str | None = None
    layers: tuple[ConfigLayer, ...] = ()
    max_concurrent: int = JUDGES_AT_ONCE
    instruction: str = ""
    folder: Path | None = None
    """The folder of the suite or the grading file that was named for it."""


@dataclass(frozen=True)
class Suite:
    files: list[Path]
    """The main file, then the case files."""
    agent: str
    defaults: ConfigLayer
    cases: list[Case]
    matrix: list[MatrixCell]
    case_locations: dict[str, Location]
    cell_locations: dict[str, Location]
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
        return merge(self.agent, case.prompt, self._layers(case, cell))

    def check_ready(self, environ: Mapping[str, str]) -> None:
        for case, cell in self.pairs():
            check_ready(self.agent, self._layers(case, cell), environ)

    def _layers(self, case: Case, cell: MatrixCell) -> list[ConfigLayer]:
        of_case = ConfigLayer(case.config, self.case_locations[case.id].at("config"))
        of_cell = ConfigLayer(cell.config, self.cell_locations[cell.label].at("config"))
        return [self.defaults, of_case, of_cell]


def load_suite(path: Path, agent: str | None = None) -> Suite:
    """Loads a suite's file or folder. `agent` takes the place of the suite's own `adapter`."""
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
    labels = [(cell.label, location.at("matrix", n)) for n, cell in enumerate(top.matrix)]
    suite = Suite(
        files=files,
        agent=flag_choice("--adapter", agent, agent_names()) if agent else top.adapter,
        defaults=ConfigLayer(top.default_config, location.at("defaultConfig")),
        cases=[case for case, _ in entries],
        matrix=top.matrix,
        case_locations=_unique("id", [(case.id, place) for case, place in entries]),
        cell_locations=_unique("label", labels),
        judge=_judge(top.judge, location.at("judge"), folder) if top.judge else _judge_beside(main),
        pipeline=top.pipeline.model_dump(by_alias=True, exclude_none=True) if top.pipeline else None,
    )
    runs = len(suite.matrix) * sum(case.repetitions for case in suite.cases)
    if runs > MAX_RUNS:
        raise location.error(f"the suite makes {runs:,} runs, and {MAX_RUNS:,} is the most", "Split it up.")
    return suite


def load_judge(path: Path) -> JudgeConfig:
    """Loads the `judge:` block of a `grading.yaml`."""
    file, folder = read_yaml(path), path.absolute().parent
    block = file.read_as(GradingFile, folder).judge
    if block is None:
        return JudgeConfig(folder=folder)
    return _judge(block, file.location.at("judge"), folder)


def load_expectations(path: Path) -> dict[str, list[str]]:
    return read_yaml(path).read_as(dict[str, list[Text]], path.parent)


def checked_concurrency(max_concurrent: int) -> int:
    """Checks what the API was given, as a flag or a file is checked."""
    return int(validate(Concurrency, max_concurrent, Location("max_concurrent")))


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


def _numbered(entries: list[Case], location: Location) -> list[tuple[Case, Location]]:
    return [(entry, location.at(n)) for n, entry in enumerate(entries)]


def _cases_in(path: Path, folder: Path) -> list[tuple[Case, Location]]:
    """Reads a file that holds a list of cases, `cases:` with a list, or one case."""
    file = read_yaml(path)
    if not isinstance(file.value, dict):
        return _numbered(file.read_as(CaseFile, folder).cases, file.location)
    if "cases" in file.value:
        return _numbered(file.read_as(CaseFile, folder).cases, file.location.at("cases"))
    return [(file.read_as(Case, folder), file.location)]


def _unique(key: str, names: Sequence[tuple[str, Location]]) -> dict[str, Location]:
    """Returns where each name stands, and refuses a duplicate."""
    seen: dict[str, Location] = {}
    for name, location in names:
        if name in seen:
            problem = f"duplicate {key} {shown(name)}, first used at {seen[name].at(key).where}"
            raise location.at(key).error(problem, f"Rename one, for example to {name[:80]}-2.")
        seen[name] = location
    return seen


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
    """Resolves a judge's variable that names a key file from the judge's own folder."""
    return os.path.abspath(folder / text) if text.startswith(("./", "../")) else text
