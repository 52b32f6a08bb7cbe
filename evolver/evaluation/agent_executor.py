"""Runs an agent under test in a fresh copy of a version's files. Its trajectory is the output."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from evolver.backends.runner import AgentRunner
from evolver.errors import InputError
from evolver.evaluation.agent_scenario import Scenario, hit_own_limit, request_for, unset_variables
from evolver.sandbox.box import Sandbox
from evolver.scoring.transcript import transcript_of
from evolver.types.calls import Refusal
from evolver.types.runs import Execution, Job, Program
from evolver.workspace.programs import lay_files, paths_of

_MOST_AT_ONCE = 256


class AgentExecutor:
    """`environ` fills in the `${VAR}` of a suite's `env`. `timeout_sec` holds where it has no `timeoutMs`."""

    def __init__(
        self, agents: AgentRunner, sandbox: Sandbox, environ: Mapping[str, str], timeout_sec: float
    ) -> None:
        self._agents, self._sandbox, self._environ = agents, sandbox, environ
        self._timeout_sec = timeout_sec
        self._pool = ThreadPoolExecutor(_MOST_AT_ONCE, thread_name_prefix="agent")

    @property
    def confined(self) -> bool:
        return self._sandbox.confined

    def submit(self, job: Job) -> Future[Execution]:
        return self._pool.submit(self._run, job)

    def release(self, program: Program) -> None:
        """No copy outlives its run."""

    def close(self) -> None:
        """The agents themselves end with the sandbox."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Job) -> Execution:
        scenario = Scenario.model_validate(job.task["input"])
        environ = self._environ
        for text in scenario.options.get("env", {}).values():
            for name in unset_variables(text, environ):
                raise InputError(f"The suite needs ${{{name}}}, which is not set.", "Export it.")
        with self._sandbox.scratch() as scratch:
            copy = scratch / "harness"
            lay_files(paths_of(job.program), copy)
            request = request_for(scenario, copy, environ, confined=self.confined)
            request.cwd.mkdir(parents=True, exist_ok=True)
            # Nothing outside the copy may change, or one run would leave its mark on the next.
            write = [copy] if request.writable else []
            request = replace(request, read=[copy, *request.read], write=write)
            request = replace(request, replay_key=job.replay_key, models=job.models)
            if "timeoutMs" not in scenario.options:
                request = replace(request, timeout_sec=self._timeout_sec)
            trajectory, metering = self._agents.metered(scenario.agent, request)
        stop, problem = trajectory.stop_reason, trajectory.error or trajectory.stop_reason
        counts = stop == "done" or hit_own_limit(scenario, trajectory, metering)
        if not counts and metering.refusal is None and stop in ("auth", "provider", "budget"):
            refusal = Refusal(kind="budget" if stop == "budget" else "provider", message=problem)
            metering = metering.model_copy(update={"refusal": refusal})
        return Execution(
            output=trajectory.model_dump() if counts else None,
            error=None if counts else problem,
            extra={"transcript.md": transcript_of(trajectory, scenario.prompt).encode(errors="replace")},
            ms=trajectory.ms,
            metering=metering,
        )
