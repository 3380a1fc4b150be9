"""The demo's config."""

from cuelight_cli.demo.models import BASELINE, CAUTIOUS, JUDGE, LEAN
from cuelight_core.config.rollout import GATE_NAMES

_OFF_BY_DEFAULT = ("no_tool_used", "abandoned")
_MARGINS = {name: 0.1 for name in GATE_NAMES if name not in _OFF_BY_DEFAULT}
_MARGINS |= {"latency": 1.5, "first_token": 1.5, "cost": 0.5}

PRESET = f"""\
[rollout]
stages = ["shadow", 25, 50, 100]
shadow_rate = 0.5
approval = "auto"
warmup_requests = 200
min_clusters = 40
min_stage_seconds = 3
check_seconds = 1
settle_seconds = 2
watch_seconds = 5
gates = {{ {", ".join(f"{name}.margin = {margin}" for name, margin in _MARGINS.items())} }}
"""


def demo_config(models_url: str) -> str:
    return f"""\
[upstream]
base_url = "{models_url}"

[candidates.cautious]
match_model = "{BASELINE}"
model = "{CAUTIOUS}"

[candidates.lean]
match_model = "{BASELINE}"
model = "{LEAN}"

[judge]
model = "{JUDGE}"

[prices]
{BASELINE} = {{ input = 2.5, output = 10 }}
{CAUTIOUS} = {{ input = 2.0, output = 8 }}
{LEAN} = {{ input = 0.4, output = 1.6 }}
{JUDGE} = {{ input = 0.1, output = 0.4 }}

{PRESET}"""
