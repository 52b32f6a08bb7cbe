"""Runs any agent in the same way: confined, with a scratch home, and within the budget."""

import contextlib
import copy
import itertools
import math
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic_core import from_json

from evolver.backends.account import BUDGET_SPENT, model_of, own_requests, own_usage, stop_of
from evolver.backends.agent import Agent, ChoosesModel, KeepsRecords, Login, Request, Setting
from evolver.backends.api.reply import plain_reply
from evolver.backends.home import ELSEWHERE, Home, own_install, withheld_from_agent
from evolver.backends.mcp_servers import servers_for
from evolver.backends.registry import API, CannotStart, agent_problem, find_agent, load_agent
from evolver.backends.transcript import Transcript
from evolver.gateway.gateway import Gateway, Ticket
from evolver.gateway.prices import cost_of
from evolver.gateway.providers import PROVIDERS, without_keys
from evolver.run.sandbox.box import Command, Finished, Process, Sandbox
from evolver.secrets import Mask, Secrets
from evolver.types.calls import AgentStop, Metering, Refusal, Trajectory, Usage
from evolver.types.runs import Connections

OnConnections = Callable[[Connections], None]

GRACE_SEC = 3.0
"""How long an agent may take to exit after its final event."""
INTERRUPT_GRACE_SEC = 10.0
_TICK_SEC = 0.1
_TICKS_PER_BILL = 5
"""Pricing a run reads all its records, so it is not done at every tick."""

_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


class _AgentRun:
    """One run of an agent. One thread reads events, while another watches the clock, login and bill."""

    def __init__(self, name: str, driver: Agent, request: Request, setting: Setting) -> None:
        self.name = name
        self.driver = driver
        self.request = request
        self.setting = setting
        self.launch = driver.launch(request, setting)
        self.home = Home(setting.home, setting.login, self.launch, request.mailbox)
        self.transcript = Transcript()
        self.ended_for: AgentStop | None = None
        """Why evolver ended the agent, if it did."""
        self._over = threading.Event()

    def follow(self, process: Process, is_at_cap: Callable[[], bool]) -> Finished:
        """Reads the agent's events to their end, and ends an agent that will not stop."""
        mask, max_turns = _mask(self.setting), self.request.max_turns
        watchdog = threading.Thread(target=self._watch, args=(process, is_at_cap), daemon=True)
        watchdog.start()
        try:
            for line in process.lines():
                read_line(self.driver, mask.data(self.home.mask.data(line)), self.transcript)
                if self.request.watch:
                    self.request.watch(self.transcript)
                # Not every CLI has a limit of its own.
                if max_turns is not None and self.transcript.replies > max_turns:
                    self.ended_for = "max_turns"
                    process.kill()
                    break
            return process.wait()
        finally:
            self._over.set()
            watchdog.join()
            self.home.sync_login()

    def _watch(self, process: Process, is_at_cap: Callable[[], bool]) -> None:
        last_alive, ticks = time.monotonic(), itertools.count(1)
        while not self._over.wait(_TICK_SEC):
            self.home.sync_login()
            reason: AgentStop | None = None
            if self.request.interrupt and self.request.interrupt.is_set():
                reason = "interrupted"
            elif next(ticks) % _TICKS_PER_BILL == 0 and is_at_cap():
                reason = "budget"
            if reason and not (self.ended_for or self.transcript.stop):
                self.ended_for = reason
                process.interrupt()
            grace = INTERRUPT_GRACE_SEC if self.ended_for else GRACE_SEC
            if not (self.ended_for or self.transcript.stop):
                last_alive = time.monotonic()
            elif time.monotonic() - last_alive > grace:
                process.kill()
                return


class AgentRunner:
    """Runs agents, from any thread. `environ` is the user's real one, with their keys and home."""

    def __init__(
        self,
        sandbox: Sandbox,
        gateway: Gateway,
        environ: Mapping[str, str],
        secrets: Secrets | None = None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._warn = warn
        self.secrets = secrets or Secrets()
        self._sandbox = sandbox
        self._gateway = gateway
        self._environ = environ
        self._chosen: dict[tuple[str, str | None], set[str | None]] = {}
        """The models that the last run past the gateway used, by agent and the model asked for."""
        self._running_usd: dict[_AgentRun, float] = {}
        """What each run past the gateway has cost so far. It is charged when it ends."""
        self._stale_logins: set[str] = set()
        """The agents whose login was turned down, and has a fallback."""

    def reply_problem(self, agent: str) -> str | None:
        """Returns why the agent cannot give a reply without tools, with the fix. It costs nothing."""
        return agent_problem(agent, self._environ, tools=False)

    def metered(
        self, agent: str, request: Request, on_connections: OnConnections | None = None
    ) -> tuple[Trajectory, Metering]:
        """Runs the agent, and also returns its metered calls. A failure is in `stop_reason` and `error`.

        With `on_connections` the agent's network is closed, as a harness's is.
        """
        if agent == API and not request.tools:
            return plain_reply(self._gateway, request)
        driver, environ = load_agent(agent), {**self._environ, **request.env}
        try:
            program, login = find_agent(agent, driver, environ, request.binary)
            if login.fallback and agent in self._stale_logins:
                login = login.fallback
            model = request.model or login.model
            budget_usd = self._gateway.budget.left()
            if budget_usd is not None and not login.keys:  # The gateway never sees a subscription.
                if budget_usd <= 0:
                    raise CannotStart("budget", BUDGET_SPENT)
                if refusal := self._missing_price(agent, driver, model):
                    raise CannotStart("budget", refusal.message, refusal=refusal)
                budget_usd *= request.budget_share
        except CannotStart as refused:
            unstarted = Trajectory(agent=agent, stop_reason=refused.stop, error=str(refused), cost_usd=0.0)
            return unstarted, Metering(refusal=refused.refusal)
        with self._open_ticket(request, login) as ticket, self._sandbox.scratch() as home:
            setting = Setting(
                program,
                home,
                environ,
                login,
                model,
                ticket.env or login.keys,
                servers_for(agent, driver, request, environ),
                self._sandbox.confined,
                budget_usd,
                self._left_open(request),
            )
            run = _AgentRun(agent, driver, request, setting)
            trajectory, metering = self._drive(run, ticket, on_connections)
        # A login that is turned down can look like any crash.
        if login.fallback and trajectory.stop_reason in ("auth", "error") and not run.transcript.replies:
            self._stale_logins.add(agent)
            self._warn(
                f"{agent} did not start with your login, so it now uses your API key, which is billed."
            )
            return self.metered(agent, request, on_connections)
        return trajectory, metering

    def _left_open(self, request: Request) -> list[Path]:
        """Returns the paths that a sandbox would hide from this run, where there is no sandbox."""
        if self._sandbox.confined:
            return []
        named = [path.resolve() for path in (request.cwd, *request.read, *request.write)]
        hidden = [Path(path) for path in self._sandbox.hidden if os.path.exists(path)]
        return [path for path in hidden if not any(own.is_relative_to(path) for own in named)]

    def _missing_price(self, name: str, driver: Agent, asked: str | None) -> Refusal | None:
        """Returns a refusal if a price is unknown. Where the agent chooses, a first run shows the models."""
        if _reports_dollars(driver):
            return None
        models = {asked}
        if isinstance(driver, ChoosesModel) and asked in (None, *driver.model_aliases):
            models = self._chosen.get((name, asked), set())
        for model in sorted(models, key=str):
            if cost_of(model, 1, 1, self._gateway.prices) is None:
                why = (
                    f"{name} reports only tokens, so a budget needs a model with a known price. "
                    f"Name one with --proposer-model, or give --price {model or 'MODEL'}=IN/OUT."
                )
                return Refusal(kind="price", message=why)
        return None

    def _is_at_cap(self, run: _AgentRun) -> bool:
        """Says whether the runs past the gateway, this one priced anew, have spent what is left."""
        left = self._gateway.budget.left()
        if left is None or run.setting.login.keys:
            return False
        so_far = copy.copy(run.transcript)  # Another thread writes to the original.
        so_far.spend, so_far.requests = dict(so_far.spend), list(so_far.requests)
        usage = self._own_usage(run, so_far)
        if usage.cost_usd is None and usage.input_tokens and not _reports_dollars(run.driver):
            return True  # No cap can hold for a model without a price.
        self._running_usd[run] = usage.cost_usd or 0.0
        return math.fsum(self._running_usd.copy().values()) >= left

    def _own_usage(self, run: _AgentRun, transcript: Transcript) -> Usage:
        if isinstance(run.driver, KeepsRecords):
            run.driver.read_records(run.setting.home, transcript)
        return own_usage(transcript, run.setting.model, self._gateway.prices)

    def _charge(self, run: _AgentRun) -> Usage:
        """Charges the budget for a run that did not pass the gateway."""
        usage = self._own_usage(run, run.transcript)
        if used := own_requests(run.transcript, run.setting.model):
            self._chosen[run.name, run.setting.model] = {model for model, _ in used}
        self._running_usd.pop(run, None)
        if usage.calls:
            self._gateway.budget.charge(run.request.role, usage)
        return usage

    def _open_ticket(self, request: Request, login: Login) -> Ticket:
        """Opens a ticket whose keys replace all of their provider's, so that none goes to another's URL."""
        environ = dict(request.env)
        for provider in PROVIDERS.values():
            if not login.keys or any(name in login.keys for name in provider.variables):
                environ |= dict.fromkeys(provider.variables, "")
        if login.keys:
            environ |= {**login.env, **login.keys}
        ticket = self._gateway.open(
            request.role, replay_key=request.replay_key, models=request.models, environ=environ
        )
        ticket.is_agents = True
        return ticket

    def _drive(
        self, run: _AgentRun, ticket: Ticket, on_connections: OnConnections | None
    ) -> tuple[Trajectory, Metering]:
        try:
            command = replace(self._command(run, ticket), open_network=on_connections is None)
            with self._sandbox.start(command) as process:
                finished = run.follow(process, partial(self._is_at_cap, run))
            if on_connections:
                on_connections(finished.connections)
        finally:
            metering = ticket.close()
            usage = Usage.of(metering.calls) if ticket.env else self._charge(run)
        stop, error = stop_of(run.transcript, finished, run.ended_for, metering)
        if run.ended_for == "budget":
            spent = Refusal(kind="budget", message=BUDGET_SPENT)
            refusal = self._missing_price(run.name, run.driver, run.setting.model) or spent
            error, metering = refusal.message, metering.model_copy(update={"refusal": refusal})
        if stop == "auth":
            error = f"{error} {run.driver.sign_in}"
        run.transcript.model = model_of(run.transcript, run.setting.model, metering)
        return run.transcript.trajectory(run.name, usage, finished.ms, stop, error), metering

    def _command(self, run: _AgentRun, ticket: Ticket) -> Command:
        request, setting, launch, home = run.request, run.setting, run.launch, run.home
        env = {**without_keys(request.env), **setting.login.env, **launch.env, **setting.access}
        path = env.get("PATH") or self._sandbox.env.get("PATH", os.defpath)
        env |= {"HOME": str(home.folder), "PATH": f"{home.folder / 'bin'}{os.pathsep}{path}"}
        read = [request.cwd, *request.read, *home.links.values(), *launch.read]
        if request.commands:
            read += own_install()
        programs = [command.split()[0] for command in request.commands if not command.startswith("evolver ")]
        for server in setting.servers.values():
            programs += [server.command, *filter(os.path.isfile, server.args)]
        read += [folder for program in programs for folder in self._install_of(program, path)]
        write = [home.folder, *request.write]
        if request.writable and request.tools:
            write.append(request.cwd)
        unset = set(ELSEWHERE)
        if not request.under_test:
            unset |= withheld_from_agent(self._sandbox.env, self.secrets.variables, setting.login.inherits)
        return Command(
            argv=launch.argv,
            cwd=request.cwd,
            env=env,
            unset=sorted(unset),
            read=read,
            write=write,
            stdin=launch.stdin.encode(errors="replace"),
            timeout_sec=request.timeout_sec,
            waited_sec=lambda: ticket.waited_sec() + request.paused_sec(),
            proposes=True,
        )

    def _install_of(self, word: str, path: str) -> list[Path]:
        """Returns what a program, or a script given to one, needs to read."""
        needed = map(Path, self._sandbox.installs.needed_by(shutil.which(word, path=path) or word, path))
        return [each for each in needed if not any(map(each.is_relative_to, self._sandbox.hidden))]


def _reports_dollars(driver: Agent) -> bool:
    return driver.declared.get("cost_tracking") == "SUPPORTED"


def _mask(setting: Setting) -> Mask:
    """Returns the mask of the keys that the agent holds and could print."""
    held = {**setting.login.env, **setting.access}
    for name, server in setting.servers.items():
        held |= {f"{name} {variable}": value for variable, value in server.env.items()}
        held |= {
            f"{name} {header} key": value.removeprefix("Bearer ") for header, value in server.headers.items()
        }
        held |= {f"{name} {flag}": value for flag, value in itertools.pairwise(server.args)}
    return Mask.of(held)


def read_line(agent: Agent, line: bytes, transcript: Transcript) -> None:
    """Notes one line of output. An event that the agent does not know is only kept."""
    # A CLI that cuts a long result can leave half of a surrogate pair, which no file could store.
    line = _ESCAPE.sub(lambda found: found[1] or rb"\ufffd", line)
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
        event = from_json(line.decode(errors="replace"), allow_inf_nan=False)
        transcript.events.append(event)
        agent.read(event, transcript)
