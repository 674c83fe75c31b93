from support.kills import kill_at_random


def test_killing_either_service_loses_and_doubles_no_incident(tmp_path):
    """`benchmarks/history.py kills` does it 50 times."""
    caused, on_agent, on_cluster = kill_at_random(tmp_path, kills=4, seed=2)
    assert on_cluster == caused
    assert on_agent == {key: count for key, count in caused.items() if key[0] != "agent_silent"} != {}
