import msgspec
import pytest

from railwatch.agent.placement.document import Placement
from railwatch.agent.placement.request import PlacementRequest
from railwatch.collectors.common.errors import InputError


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('{"gpu": 2}', "gpu"),
        ('{"gpus": 0}', "gpus"),
        ('{"gpus": true}', "gpus"),
        ('{"busy": [-1]}', "busy"),
        ('{"busy": "0,3"}', "busy"),
        ('{"mig_profile": ""}', "mig_profile"),
        ('{"mig_profile": "1g.10gb\\n"}', "mig_profile"),
        ('{"share_memory": 0}', "share_memory"),
        ('{"max_sharers": 2}', "max_sharers"),
        ('{"gpus": 2, "mig_profile": "1g.10gb"}', "gpus"),
        ('{"share_memory": 1, "mig_profile": "1g.10gb"}', "share_memory"),
    ],
)
def test_a_bad_request_is_refused_by_field(body, field):
    with pytest.raises((msgspec.ValidationError, InputError), match=field):
        msgspec.json.decode(body, type=PlacementRequest)


@pytest.mark.parametrize("profile", ["1g.10gb", "1g.10gb+me", "1c.3g.40gb", "1g.24gb-me", "1g.24gb+me.all"])
def test_every_form_of_mig_profile_is_accepted(profile):
    assert msgspec.convert({"mig_profile": profile}, PlacementRequest).mig_profile == profile


def test_the_schemas_describe_the_request_and_keep_the_promised_fields():
    _, schemas = msgspec.json.schema_components([PlacementRequest, Placement])
    assert schemas["PlacementRequest"]["additionalProperties"] is False
    assert all(field["description"] for field in schemas["PlacementRequest"]["properties"].values())
    assert {*schemas["Placement"]["properties"]} >= {"schema", "score", "bandwidth", "bottleneck", "reasons"}
    assert {*schemas["HostPlacement"]["required"]} >= {"host", "gpus", "gpu_uuids", "nics", "numa_nodes"}
