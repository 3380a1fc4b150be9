from cuelight_core.records.dialog import Api
from cuelight_core.routing.assignment import cluster_of, position, unit_of


def unit(*texts, system="Today is Monday."):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return unit_of(Api.CHAT, {"messages": [{"role": "system", "content": system}, *turns]}, "", "")


def test_the_header_comes_before_the_user_field():
    assert unit_of(Api.CHAT, {"user": "u"}, "c", "") == "c"
    assert unit_of(Api.CHAT, {"user": "u"}, "", "") == "u"
    assert unit_of(Api.MESSAGES, {"metadata": {"user_id": "u"}}, "", "") == "u"


def test_a_conversation_without_an_id_is_stable_from_its_second_turn():
    assert unit("Hi") is None
    marked = [{"type": "text", "text": "Refund?", "cache_control": {}}]
    assert unit("Hi", "Hello!", marked) == unit(
        "Hi", "Hello!", "Refund?", "Sure.", "Thanks", system="Tuesday."
    )


def test_users_who_open_alike_spread_evenly():
    positions = [position(cluster_of("salt", unit("Hi", "Hello!", f"Order {n}?"))) for n in range(10_000)]
    assert 420 < sum(value < 0.05 for value in positions) < 580


def test_the_hash_is_fixed_and_salted():
    # Sidecars of different versions share a fleet during an upgrade.
    assert cluster_of("r1", "c") == 5683688535882830953
    assert cluster_of("r2", "c") != cluster_of("r1", "c")
