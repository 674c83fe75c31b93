"""An agent is heard if it answers within the timeout, however much of that it takes."""

import asyncio

from railwatch.agent.protocol import Loads
from railwatch.agent.topology.graph import Load
from railwatch.agent.web.document import respond_with_changes
from railwatch.agent.web.responses import json_response
from support.clusters import finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until


def test_an_agent_that_takes_two_fifths_of_the_timeout_is_heard_and_stays_up(tmp_path):
    async def slowly(request):
        await asyncio.sleep(2)
        if request.path == "/v1/load":
            return json_response(Loads(seconds=10, edges={"cable:mlx5_0/1": Load(1e9, 2e9)}))
        return await respond_with_changes(request, agent._documents)

    with stand_ins(Fleet(2, per_leaf=2)) as agents:
        agent = agents["gpu000"]
        agent.instead = slowly
        agent.report(finding())
        with running_cluster(tmp_path, agents.flag, "--agent-timeout=5s", "--load-interval=4s") as cluster:

            def status():
                return next(each for each in cluster.json("/v1/agents")["agents"] if each["url"] == agent.url)

            heard = until(lambda: (now := status())["state"] == "up" and now, timeout=20)
            assert [each["check"] for each in cluster.json("/v1/findings")["findings"]] == ["gpu_lost"]
            until(lambda: cluster.json("/v1/load")["edges"] and len(agent.requests) > 3)
            assert status() == heard
