import json
import subprocess

from tests.support.command import CUELIGHT, cuelight
from tests.support.raw_upstream import raw_upstream


def test_a_piped_log_is_sent_as_the_requests_that_made_it():
    messages = [
        {"role": "Human", "content": "Hi"},
        {"role": "ai", "content": "Hello", "finish_reason": "stop"},
        {"role": "user", "content": "Bye"},
        {"role": "assistant", "content": "Bye"},
    ]
    with raw_upstream() as upstream:
        subprocess.run(
            [*CUELIGHT, "replay", "/dev/stdin", "--base-url", upstream.origin],
            input=json.dumps({"id": 0, "tag": "faq", "messages": messages}).encode(),
            check=True,
        )

    sent = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}, messages[2]]
    assert [json.loads(seen.body)["messages"] for seen in upstream.seen] == [sent[:1], sent]
    headers = upstream.seen[0].headers
    assert (headers["x-cuelight-conversation"], headers["x-cuelight-tag"]) == ("0", "faq")


def test_a_redirect_is_not_followed_and_an_echo_of_the_key_is_hidden(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}]}))
    with raw_upstream(
        lambda wire: wire.reply(b"Not for sk-secret", 307, [("location", "/moved")])
    ) as upstream:
        ran = cuelight("replay", log, "--base-url", upstream.origin, env={"OPENAI_API_KEY": "sk-secret\n"})
    assert (ran.returncode, len(upstream.seen)) == (2, 1)
    assert "Not for [key]" in ran.stderr
