import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.settings import values
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.node import Settings
from railwatch.collectors.common.errors import InputError


@pytest.fixture
def config(tmp_path):
    def write(content):
        path = tmp_path / "railwatch.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_defaults_need_no_configuration():
    settings = load(Settings, {}, {})
    assert (str(settings.listen), settings.interval, str(settings.sysfs_root)) == (":9450", 10, "/sys")


def test_a_flag_beats_a_variable_beats_the_file(config):
    path = config("interval: 1s\nnode_name: file\nlisten: ':1'\n")
    environ = {"RAILWATCH_INTERVAL": "2s", "RAILWATCH_NODE_NAME": "variable", "RAILWATCH_CONFIG": str(path)}
    settings = load(Settings, {"interval": "3s"}, environ)
    assert (settings.interval, settings.node_name, settings.listen.port) == (3, "variable", 1)


def test_lists_and_mappings(config):
    path = config("infiniband-exclude: mlx5_9\nxid:\n  109: ignore\nhide: [user, pod]\n")
    settings = load(Settings, {}, {"RAILWATCH_INFINIBAND_INCLUDE": "mlx5_*, efa*"}, path)
    assert settings.infiniband_include == ("mlx5_*", "efa*")
    assert settings.infiniband_exclude == ("mlx5_9",)
    assert settings.xid == ("109=ignore",)
    assert settings.hide == ("user", "pod")


def test_a_comma_in_brackets_does_not_end_a_variables_item():
    agents = load(ClusterSettings, {}, {"RAILWATCH_AGENTS": "gpu[001-004,007],[::1]:9450,,login"}).agents
    assert agents == ("gpu[001-004,007]", "[::1]:9450", "login")


@pytest.mark.parametrize("name", ["no", "007", "1e3", "1:30"])
def test_yaml_does_not_reinterpret_a_value(config, name):
    assert load(Settings, {}, {}, config(f"node_name: {name}")).node_name == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(config, encoding):
    assert load(Settings, {}, {}, config("# note\r\ninterval: 5s\r\n".encode(encoding))).interval == 5


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "interval:\n"])
def test_an_empty_file_or_value_leaves_the_default(config, content):
    assert load(Settings, {}, {}, config(content)).interval == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nintervall: 5s", r"yaml:2: unknown setting 'intervall'; did you mean 'interval'\?"),
        ("interval: 10", "yaml:1: interval: '10' is not valid: expected a duration with its unit"),
        ("interval: [1s, 2s]", "expected one value, not a list"),
        ("node_name: a\nnode-name: b", "yaml:2: 'node-name' is already set on line 1"),
        ("- interval", "yaml:1: expected lines such as"),
        ("interval: 5s\n\tlisten: x", "yaml:2: not valid YAML"),
        ("hide: [[user]]", "expected a plain value"),
        (r'replay: "\ud800"', "yaml:1: not valid YAML: an escape names no character"),
        (r'dcgm: "unix:\0"', "yaml:1: not valid YAML: an escape names no character"),
        (b"node_name: \xff", "not UTF-8"),
        ("a: " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_by_line(config, content, message):
    with pytest.raises(InputError, match=message):
        load(Settings, {}, {}, config(content))


def test_a_misspelt_variable_is_refused_but_kubernetes_service_links_are_not():
    links = {
        "RAILWATCH_SERVICE_HOST": "x",
        "RAILWATCH_PORT": "tcp://x:1",
        "RAILWATCH_CLUSTER_PORT_9451_TCP": "x",
    }
    assert load(Settings, {}, links) == Settings()
    with pytest.raises(InputError, match=r"RAILWATCH_LISTN; did you mean RAILWATCH_LISTEN\?"):
        load(Settings, {}, {"RAILWATCH_LISTN": ":1"})


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1m30s", 90), ("1.5h", 5400), ("1w", 604800)])
def test_durations(text, seconds):
    assert values.duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-1s", "1 s", "s", "1sec", "1.s", "infs", "999999999d"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="expected a duration"):
        values.duration(text)


@pytest.mark.parametrize("text", [":9450", "127.0.0.1:0", "[::1]:80", "gpu-017:65535"])
def test_an_address_prints_as_it_was_given(text):
    assert str(values.address(text)) == text


@given(st.text(alphabet="interval:-[]{}&*!|>'\"#% \n\t1s", max_size=40))
def test_any_file_loads_or_is_refused_in_one_line(config, content):
    refusal = ""
    try:
        assert load(Settings, {}, {}, config(content)).interval > 0
    except InputError as error:
        refusal = str(error)
    assert "\n" not in refusal
