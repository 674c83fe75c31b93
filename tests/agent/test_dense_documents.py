"""A document of tiny values is refused before it is parsed, by every reader that takes a large one."""

import gzip
import tracemalloc

import pytest

from railwatch.agent.cluster import targets
from railwatch.agent.common import http
from railwatch.agent.common.files import FormatError
from railwatch.agent.common.yaml_nodes import read_yaml
from railwatch.agent.node.capture.document import read_capture
from railwatch.agent.topology.cluster.read import read_fabric
from railwatch.agent.web import bodies
from railwatch.agent.web.responses import HttpError
from railwatch.collectors.common.errors import InputError


def empty_objects(key, mebibytes):
    return b'{"schema":1,"%b":[%b{}]}' % (key, b"{}," * ((mebibytes << 20) // 3))


def peak_of_refusal(read):
    tracemalloc.start()
    try:
        with pytest.raises((InputError, FormatError, HttpError, ValueError)) as refusal:
            read()
        assert "values and lines" in str(refusal.value)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_gzip_capture_of_empty_objects(tmp_path):
    (path := tmp_path / "capture.json.gz").write_bytes(gzip.compress(empty_objects(b"kind", 60), 1))
    assert peak_of_refusal(lambda: read_capture(path)) < 200 << 20


@pytest.mark.parametrize(
    "read",
    [
        lambda content: read_fabric(content, "fabric"),
        lambda content: bodies.decode_body(content, dict),
        lambda content: http.decode_json(content, dict),
        lambda content: targets._document(content, "agents"),
        read_yaml,
    ],
    ids=["fabric", "request", "answer", "agents", "yaml"],
)
def test_other_readers(read):
    content = empty_objects(b"nodes", 15)
    assert peak_of_refusal(lambda: read(content)) < 3 * len(content)
