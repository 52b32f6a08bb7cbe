"""LangSmith on loopback: the routes that its SDK calls, checked with the SDK's own schemas."""

import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from langsmith import schemas

from tests.support.gateway import RawServer

KEY = "lsv2_pt_0123456789abcdef_real"
TENANT = str(uuid.uuid4())


class LangSmithServer(RawServer):
    """`faults` lists what it was sent that LangSmith would refuse."""

    def __init__(self):
        super().__init__(self._route)
        self.runs, self.feedback, self.faults = [], [], []
        self.projects, self.datasets, self.examples, self.prompts = {}, {}, {}, {}

    def env(self):
        return {"LANGSMITH_API_KEY": KEY, "LANGSMITH_ENDPOINT": self.url, "LANGSMITH_TRACING": "true"}

    def add_dataset(self, name, examples):
        id_ = str(uuid.uuid4())
        self.datasets[id_] = {"id": id_, "name": name, "created_at": datetime.now(UTC).isoformat()}
        self.examples[id_] = [{"id": str(uuid.uuid4()), "dataset_id": id_, **one} for one in examples]
        return id_

    def roots(self, project):
        return [run for run in self.runs if run["session_name"] == project and not run.get("parent_run_id")]

    def children(self, parent):
        return [run for run in self.runs if run.get("parent_run_id") == parent["id"]]

    def scores(self, project):
        """By task id."""
        tasks = {run["id"]: run["extra"]["metadata"]["task_id"] for run in self.roots(project)}
        return {tasks[one["run_id"]]: one["score"] for one in self.feedback if one["run_id"] in tasks}

    @property
    def everything(self):
        return b"".join(seen.data for seen in self.seen).decode()

    def _route(self, wire):
        url = urlsplit(wire.path)
        if url.path != "/info" and wire.headers["x-api-key"] != KEY:
            return wire.reply({"detail": "Invalid token"}, 401)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        try:
            answer = self._get(url.path, query) if wire.command == "GET" else self._post(url.path, wire.json)
        except (AssertionError, ValueError, KeyError) as error:
            self.faults.append(error)
            return wire.reply({"detail": str(error)}, 422)
        return wire.reply({"detail": "Not found"}, 404) if answer is None else wire.reply(answer)

    def _get(self, path, query):
        if path == "/examples":
            start = int(query["offset"])
            return self.examples[query["dataset"]][start : start + min(100, int(query["limit"]))]
        return {
            "/info": {"version": "0.16.0"},
            "/sessions": list(self.projects.values()) or [self._project("default")],
            "/datasets": [one for one in self.datasets.values() if one["name"] == query.get("name")],
            **{f"/datasets/{id_}": one for id_, one in self.datasets.items()},
            **self.prompts,
        }.get(path)

    def _post(self, path, body):
        if path == "/sessions":
            return self._project(body["name"])
        if path == "/runs/batch":
            for run in body["post"]:
                self._take_run(run)
            return {}
        if path == "/feedback":
            feedback = schemas.FeedbackCreate(**body)
            [run] = [run for run in self.runs if run["id"] == str(feedback.run_id)]
            assert str(feedback.session_id) == self._project(run["session_name"])["id"]
            self.feedback.append(body)
            return body
        return None

    def _project(self, name):
        project = {"id": str(uuid.uuid4()), "name": name, "tenant_id": TENANT, "reference_dataset_id": None}
        return self.projects.setdefault(name, project)

    def _take_run(self, run):
        schemas.Run(**run)
        steps = [step.split("Z") for step in run["dotted_order"].split(".")]
        times, ids = [time for time, _ in steps], [id_ for _, id_ in steps]
        assert (ids[0], ids[-1]) == (run["trace_id"], run["id"])
        assert ids[-2:-1] == ([run["parent_run_id"]] if run.get("parent_run_id") else [])
        assert times == sorted(times) and run["end_time"]
        self.runs.append(run)
