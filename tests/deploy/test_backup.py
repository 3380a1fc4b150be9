"""The backup and restore of docs/operating.md."""

import subprocess

from cuelight_cli.scripted import Reply
from tests.support.waiting import eventually


def test_a_copy_of_the_data_folder_opens_elsewhere(serve, model, tmp_path):
    upstream = model(lambda call: Reply(f"From {call.model}."))
    config = f'upstream.base_url = "{upstream}"\ncandidates.new.model = "gpt-5"\nprivacy.content = "all"\n'
    first = serve(config)
    reply = first.chat(headers={"x-cuelight-user": "ada"})
    record = first.record(reply)
    first.admin.post("/api/rollout/start", json={"candidate": "new"}).raise_for_status()
    eventually(lambda: first.admin.post("/api/rollout/promote").json()["state"] == "promoted")
    decisions = first.api("rollout/log")
    first.kill()  # This leaves on the disk what a snapshot of the volume would hold.

    restored, archive = tmp_path / "restored", tmp_path / "backup.tgz"
    restored.mkdir()
    subprocess.run(["tar", "-czf", archive, ".cuelight"], cwd=first.folder, check=True)
    first.folder.rename(tmp_path / "gone")
    subprocess.run(["tar", "-xzf", archive], cwd=restored, check=True)
    second = serve(config, {"CUELIGHT_BYPASS": "1"}, name="restored")

    assert second.record(reply) == record
    assert second.api("rollout/log") == decisions
    assert "From gpt-4o." in second.chat().text
    second.admin.post("/api/erase", json={"user": "ada"}).raise_for_status()
    assert second.admin.get(f"/api/exchanges/{record['id']}").status_code == 404
    second.stop()
    assert "From gpt-5." in serve(config, name="restored").chat().text
