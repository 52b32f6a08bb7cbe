"""A candidate reaches only the allowed models, by any route."""

import pytest

from tests.support.gateway import MODEL, gateway_to, question, send

GEMINI = "GOOGLE_GEMINI_BASE_URL"
FORM = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--b--\r\n'


@pytest.mark.parametrize(
    ("body", "path", "base"),
    [
        (question(model="large"), "/chat/completions", "OPENAI_BASE_URL"),
        (question(model="large"), "/completions/", "OPENAI_BASE_URL"),
        (question(Model="large"), "/chat/completions", "OPENAI_BASE_URL"),
        (question(models=["large"]), "/chat/completions", "OPENAI_BASE_URL"),
        (question(model=None), "/chat/completions", "OPENAI_BASE_URL"),
        (question(tools=[{"type": "advisor", "model": "large"}]), "/v1/messages", "ANTHROPIC_BASE_URL"),
        (question(tools=[{"type": "image_generation"}]), "/responses", "OPENAI_BASE_URL"),
        (question(), "/v1beta/models/large:streamGenerateContent?alt=sse", GEMINI),
        (question(), "/v1beta/models/large%3AgenerateContent", GEMINI),
        (question(), "/v1beta/models/large:predict", GEMINI),
        (question(input_file_id="file-1"), "/batches", "OPENAI_BASE_URL"),
        (question(), "//chat/completions", "OPENAI_BASE_URL"),
        ({"requests": [{"params": question()}]}, "/v1/messages/batches", "ANTHROPIC_BASE_URL"),
    ],
)
def test_another_model_or_an_unmetered_route_is_not_forwarded(upstream, gateway, body, path, base):
    with gateway.open("harness", models=[MODEL]) as ticket:
        assert send(ticket, body, path, base=base).status == 403
    assert upstream.seen == [] and ticket.refusal.kind == "model"
    assert "--allow-model" in ticket.refusal.message


def test_the_provider_reads_the_model_that_was_checked(upstream, gateway):
    with gateway.open("harness", models=[MODEL]) as ticket:
        send(ticket, b'{"model": "large", "model": "small"}')
    assert b"large" not in upstream.seen[0].data


def test_a_free_request_cannot_be_turned_into_a_call(upstream, gateway):
    with gateway.open("harness", models=[]) as ticket:
        headers = {"x-goog-api-key": ticket.token, "X-HTTP-Method-Override": "POST"}
        path = "/v1beta/models/large:generateContent"
        send(ticket, question(), f"{path}?$httpMethod=POST", method="GET", base=GEMINI, headers=headers)
        assert send(ticket, question(), "/files/%2e%2e/chat/completions").status == 400
    [seen] = upstream.seen
    assert (seen.path, seen.data) == (path, b"") and "x-http-method-override" not in seen.headers


def test_an_unmetered_call_of_the_baselines_stays_open_to_candidates_but_not_under_a_budget(
    upstream, gateway
):
    with gateway.open("harness") as baseline:
        send(baseline, FORM, "/audio/transcriptions")
    [call] = baseline.close().calls
    assert (call.model, call.cost_usd) == ("whisper-1@/audio/transcriptions", None)
    with gateway.open("harness", models=[call.model]) as candidate:
        assert send(candidate, FORM, "/audio/transcriptions").status == 200
        assert send(candidate, FORM.replace(b"whisper-1", b"large"), "/audio/transcriptions").status == 403
    with gateway_to(upstream.env(), cap=100) as capped, capped.open("harness") as ticket:
        assert send(ticket, FORM, "/audio/transcriptions").status == 402
    assert ticket.refusal.kind == "price" and [seen.data for seen in upstream.seen] == [FORM, FORM]


def test_a_forbidden_model_outranks_a_spent_budget(upstream):
    with gateway_to(upstream.env(), cap=0) as gateway, gateway.open("harness", models=[MODEL]) as ticket:
        for model in (MODEL, "large", MODEL):
            send(ticket, question(model=model))
    assert ticket.close().refusal.kind == "model"
