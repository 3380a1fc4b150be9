"""What schemathesis found in the admin API."""

from fastapi import FastAPI

from cuelight_control.api import rollout


def test_the_schema_declares_every_format_of_the_report():
    app = FastAPI()
    app.include_router(rollout.router(controller=None))
    declared = app.openapi()["paths"]["/api/rollout/report"]["get"]["responses"]["200"]["content"]
    assert declared.keys() == {"application/json", "text/html", "text/markdown"}
