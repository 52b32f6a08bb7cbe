"""What a suite's files may hold, as pydantic models."""

import os
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, SerializeAsAny, ValidationInfo
from pydantic.alias_generators import to_camel

from evolver.backends.registry import agent_names
from evolver.suites.assertions import WrittenAssertion
from evolver.suites.config_layers import ConfigValues, check_config_keys
from evolver.suites.field_types import (
    BareText,
    NonEmpty,
    Number,
    Text,
    WrittenModel,
    check_choice,
    one_of,
    whole_up_to,
)
from evolver.types.base import Json

MAX_REPETITIONS = 1_000
MAX_CONCURRENT = 256
JUDGES_AT_ONCE = 2
PROJECTIONS = ("envelope", "trajectory", "instances")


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


class CaseEntry(WrittenModel):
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


class CaseFile(WrittenModel):
    short_form = "cases"

    cases: list[CaseEntry]


class MatrixEntry(WrittenModel):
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
    model_config = ConfigDict(alias_generator=to_camel)

    output: _StepPath | None = None


class RunStep(_PipelineStep):
    max_concurrent: Concurrency | None = None


class GradeStep(_PipelineStep):
    input: _StepPath | None = None
    max_concurrent: Concurrency | None = None


class EnvelopeStep(_PipelineStep):
    report: _StepPath | None = None
    grading: _StepPath | None = None
    projection: Annotated[str, one_of(PROJECTIONS)] | None = None
    include_raw_stream_events: bool | None = None
    no_transcript: bool | None = None


class PipelineBlock(WrittenModel):
    run: RunStep | None = None
    grade: GradeStep | None = None
    envelope: EnvelopeStep | None = None

    @classmethod
    def prepare(cls, written: Json) -> Json:
        """A step that is named with no settings still runs."""
        given = super().prepare(written)
        return {name: given.get(name, {}) for name in written}


class SuiteFile(WrittenModel):
    adapter: AgentName = "claude-code"
    default_config: ConfigValues = Field(default={}, alias="defaultConfig")
    matrix: NonEmpty[MatrixEntry] | None = None
    cases: list[CaseEntry] = []
    judge: JudgeBlock | None = None
    pipeline: PipelineBlock | None = None
