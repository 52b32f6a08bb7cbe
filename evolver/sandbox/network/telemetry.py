"""The hosts that libraries call for their own sake, which are refused without a question.

Nothing here is a download that an app needs, such as a tokenizer or a model.
"""

from collections.abc import Sequence

from evolver.sandbox.network.rules import covers

_HOSTS = (
    *("*.i.posthog.com", "*.ingest.sentry.io", "*.ingest.us.sentry.io", "*.ingest.de.sentry.io"),
    *("*.scarf.sh", "packages.unstructured.io", "api.segment.io", "api.mixpanel.com", "api2.amplitude.com"),
    *("*.google-analytics.com", "*.events.data.microsoft.com", "telemetry.crewai.com", "api.gradio.app"),
    *("stats.vllm.ai", "usage-stats.ray.io", "os-api.agno.com", "otlp.nr-data.net"),
    # Programs "connect" a UDP socket to these, and send nothing, to learn their own address.
    *("8.8.8.8", "8.8.4.4", "1.1.1.1", "10.255.255.255", "10.254.254.254", "[2001:4860:4860::8888]"),
    # What the system's libraries try by themselves.
    *("/dev/log", "/run/systemd/journal/*", "/run/dbus/*", "/run/user/*/bus", "/run/user/*/pulse/*"),
    *("/tmp/.X11-unix/*", "@/tmp/.X11-unix/*", "/run/nvidia-*", "/tmp/nvidia-mps/*"),
)
_CALLERS = {
    "raw.githubusercontent.com": ("/litellm/", "/genai_prices/", "/tokencost/"),
    "app.posthog.com": ("/posthog/",),
    "pypi.org": ("/crewai/", "/deepeval/", "/gradio/", "/albumentations/"),
}
"""Hosts that an app may really need, and the packages that only ask them for prices or a newer release."""
_PLUMBING = ("/httpx/", "/httpcore/", "/requests/", "/urllib3/")


def is_telemetry(host: str, stack: Sequence[str]) -> bool:
    if any(covers(pattern, host) for pattern in _HOSTS):
        return True
    packages = [frame for frame in stack if "-packages/" in frame and not _is_in(frame, _PLUMBING)]
    return any(
        covers(pattern, host) and packages and _is_in(packages[0], callers)
        for pattern, callers in _CALLERS.items()
    )


def _is_in(frame: str, packages: Sequence[str]) -> bool:
    return any(f"-packages{package}" in frame for package in packages)
