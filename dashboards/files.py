"""The JSON that Grafana loads."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import health, judge, quality, rollout, traffic

FOLDER = Path(__file__).with_name("json")


def render() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2)
    boards = (module.build() for module in (traffic, quality, rollout, judge, health))
    return {f"{board.uid}.json": encoder.encode(board) + "\n" for board in boards}
