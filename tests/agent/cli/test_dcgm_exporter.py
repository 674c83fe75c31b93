import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.settings.dcgm_exporter import translation
from railwatch.agent.settings.dcgm_exporter.command_line import read_flags
from railwatch.agent.settings.dcgm_exporter.flags import FLAGS
from railwatch.agent.settings.values import Address
from railwatch.collectors.common.errors import InputError
from support.agents import Agent, logged, started
from support.waiting import until

COMMAND = [sys.executable, "-m", "railwatch.agent.cli.dcgm_exporter"]
UNSUPPORTED = [flag for flag in FLAGS if flag.unsupported]


@pytest.fixture(autouse=True)
def packaged(tmp_path, monkeypatch):
    """Stands for the file that dcgm-exporter's package installs."""
    path = tmp_path / "default-counters.csv"
    monkeypatch.setattr(translation, "DEFAULT_COUNTERS", str(path))
    monkeypatch.setattr(translation, "_PACKAGED_COUNTERS", (str(path),))
    return path


def settings(line="", **environ):
    environ = {"RAILWATCH_SIMULATE": "dgx-h100"} | environ
    return translation.settings_from(read_flags(line.split(), environ), environ)


def test_the_defaults_are_dcgm_exporters():
    found = settings()
    assert (found.listen, found.interval) == (Address("", 9400), 30)
    assert (found.compat, found.counters) == (("dcgm-exporter",), None)
    assert (found.compat_workload_labels, found.disable_collector) == (set(), ("workloads",))


@pytest.mark.parametrize(
    "line",
    [
        "-c 1500",
        "-c=1500",
        "--c 1500",
        "-collect-interval 1500",
        "--collect-interval=1500",
        "-c 1 -c 1500 --",
    ],
)
def test_every_spelling_that_go_takes(line):
    assert settings(line).interval == 1.5


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("-a [::1]:9401", "listen", Address("::1", 9401)),
        ("-f /a=b.csv", "counters", Path("/a=b.csv")),
        ("-r localhost:5555", "dcgm", "localhost:5555"),
        ("-r engine", "dcgm", "engine:5555"),
        ("-r tcp://[::1]", "dcgm", "[::1]:5555"),
        ("-r unix:///run/engine", "dcgm", "unix:/run/engine"),
        ("-r engine:5555", "node_name", "engine"),
        ("-r engine:5555 -k", "node_name", None),
        ("-r [::1]:5555", "node_name", None),
        ("-r localhost", "node_name", None),
        ("-n", "compat_host_label", "none"),
        ("-n=false", "compat_host_label", None),
        ("-o=1", "compat_old_labels", True),
        ("-rbmn", "compat_dashed_model", True),
        ("-x 60000", "compat_xid_window", 60),
        ("--debug", "log_level", "debug"),
        ("-k=true", "compat_workload_labels", {"pod"}),
        ("-k", "disable_collector", ()),
        ("-k=F --kubernetes-enable-dra", "compat_workload_labels", set()),
        (
            "-k --kubernetes-enable-dra --kubernetes-virtual-gpus --kubernetes-enable-pod-uid",
            "compat_workload_labels",
            {"pod", "dra", "vgpu", "pod_uid"},
        ),
        ("-k --pod-resources-kubelet-socket /k.sock", "kubelet_socket", Path("/k.sock")),
        ("--hpc-job-mapping-dir /jobs", "job_mapping_dir", Path("/jobs")),
        ("--hpc-job-mapping-dir /jobs", "compat_workload_labels", {"hpc_job"}),
        ("--hpc-job-mapping-dir=", "compat_workload_labels", set()),
    ],
)
def test_a_flag_becomes_a_setting(line, name, value):
    assert getattr(settings(line), name) == value


def test_a_flag_beats_its_variable_which_beats_railwatchs_which_beats_the_default():
    own = {"RAILWATCH_INTERVAL": "10s"}
    assert settings(**own).interval == settings(**own, DCGM_EXPORTER_INTERVAL="").interval == 10
    assert settings(**own, DCGM_EXPORTER_INTERVAL="2000").interval == 2
    assert settings("-c 1000", **own, DCGM_EXPORTER_INTERVAL="2000").interval == 1


@pytest.mark.parametrize(
    ("chosen", "served"),
    [("node-exporter", ("dcgm-exporter", "node-exporter")), ("dcgm-exporter-4.9", ("dcgm-exporter-4.9",))],
)
def test_railwatchs_variable_chooses_the_sets(chosen, served):
    assert settings(RAILWATCH_COMPAT=chosen).compat == served


def test_dcgm_is_embedded_only_on_a_real_machine_that_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(translation, "MAJORS", (98, 99))
    real = {"RAILWATCH_SIMULATE": "", "LD_LIBRARY_PATH": str(tmp_path)}
    assert settings(**real).dcgm is None
    assert settings(**real, RAILWATCH_DCGM_LIBRARY="/opt/libdcgm.so.4").dcgm == "embedded"
    (tmp_path / "libdcgm.so.99").symlink_to(msgspec._core.__file__)  # any library that loads
    assert settings(**real).dcgm == "embedded"
    assert settings("-r unix:///run/engine", **real).dcgm == "unix:/run/engine"
    assert settings(LD_LIBRARY_PATH=str(tmp_path)).dcgm is None


def test_the_packaged_counters_file_is_read_if_it_is_there(packaged):
    assert settings(f"-f {packaged}").counters is None
    packaged.touch()
    assert settings().counters == settings(f"-f {packaged}").counters == packaged


@pytest.mark.parametrize("flag", UNSUPPORTED, ids=lambda flag: flag.name)
def test_an_unsupported_flag_is_refused_by_name_unless_at_its_default(flag):
    other = {"true": "false", "false": "true"}.get(flag.default, "7")
    with pytest.raises(InputError, match=f"^--{flag.name} is not supported: "):
        settings(f"--{flag.name}={other}")
    with pytest.raises(InputError, match=f"^{flag.environment_name} is not supported: "):
        settings(**{flag.environment_name: other})
    assert read_flags([f"--{flag.name}={flag.default}"], {flag.environment_name: other}) == {}


def test_a_default_may_be_spelt_another_way():
    assert read_flags(["--watch-max-keep-age=10m0s", "--dump-enabled=0"], {}) == {}


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("-m ns:map --enable-pprof", r"-m \(--configmap-data\) is not supported.* --enable-pprof is not"),
        ("--kubernets", r"unknown flag --kubernets; did you mean --kubernetes\?"),
        ("-k true", "unexpected argument 'true'; a switch takes its value as in -k=true"),
        ("config show", "unexpected argument 'config'"),
        ("-k=yes", "-k: 'yes' is not valid: expected true or false"),
        ("-f", "-f needs a value"),
        ("-c 30s", "-c: '30s' is not valid: expected a whole number"),
        ("-c 100", "-c: '100' is not valid: the least allowed is 200ms"),
        ("-a 9400", "-a: '9400' is not valid: expected HOST:PORT"),
        ("-d i:0,1", "-d: 'i:0,1' is not valid: expected f, g, i"),
        ("-d g:3-1", "-d: 'g:3-1' is not valid: a range of indexes must rise"),
        ("-r vsock://3:5555", "-r: .* only tcp:// and unix:// are supported"),
        ("--kubernetes-gpu-id-type=uuid", "expected one of uid, device-name"),
    ],
)
def test_a_mistake_is_named(line, error):
    with pytest.raises(InputError, match=error):
        settings(line)


@given(
    st.lists(
        st.sampled_from([f"-{flag.name}" for flag in FLAGS]) | st.text("-=:,[]gik01 ", max_size=6), max_size=4
    )
)
def test_any_arguments_give_settings_or_an_error_that_quotes_one(arguments):
    environ = {"RAILWATCH_SIMULATE": "dgx-h100"}
    try:
        outcome = translation.settings_from(read_flags(arguments, {}), environ).compat_on
    except InputError as error:
        outcome = any(each.partition("=")[0] in str(error) for each in arguments)
    assert outcome


def run(*arguments, **environ):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, env=os.environ | environ)


def test_help_and_version_answer_whatever_else_is_set():
    page = run("-h", DCGM_EXPORTER_ENABLE_PPROF="true")
    assert page.returncode == 0
    assert all(f"--{flag.name}" in page.stdout for flag in FLAGS if not flag.unsupported)
    assert run("-v").stdout.startswith("railwatch-dcgm-exporter ")


@pytest.fixture
def simulated(tmp_path):
    return {
        "RAILWATCH_SIMULATE": "dgx-h100",
        "RAILWATCH_STATE_DIR": str(tmp_path / "state"),
        "DCGM_EXPORTER_LISTEN": "127.0.0.1:0",
    }


def test_a_misspelt_type_stops_the_start_with_one_line(tmp_path, simulated):
    (path := tmp_path / "mine.csv").write_text("# mine\nDCGM_FI_DEV_GPU_UTIL, guage, x\n")
    result = run("-f", path, **simulated)
    error = f"{path}:2: DCGM_FI_DEV_GPU_UTIL has the type 'guage'; expected gauge, counter or label"
    assert (result.returncode, result.stderr) == (2, f"railwatch-dcgm-exporter: {error}\n")


def test_it_serves_jobs_and_health_with_no_dcgm_and_a_lost_gpu(tmp_path, simulated):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/2").write_text("812\n")
    (tmp_path / "mine.csv").write_text("DCGM_FI_DEV_GPU_TEMP, gauge, Mine.\nDCGM_FI_DEV_GPU_UTL, gauge, x\n")
    environ = simulated | {"RAILWATCH_FAULT": "gpu-lost:gpu3"}
    environ["DCGM_EXPORTER_COLLECTORS"] = str(tmp_path / "mine.csv")
    command = [*COMMAND, "-c=500", "-hpc-job-mapping-dir", tmp_path / "jobs", "-rbmn"]
    command += ["--pod-resources-kubelet-socket", tmp_path / "kubelet.sock"]
    with started(command, tmp_path / "log", env=os.environ | environ) as process:
        agent = Agent(process, tmp_path / "log", None)
        [sample] = until(lambda: agent.scrape().select("DCGM_FI_DEV_GPU_TEMP", hpc_job="812"))
        process.send_signal(signal.SIGHUP)
        logged(process, agent.log, "SIGHUP reloads nothing")
        logged(process, agent.log, "mine.csv:2: DCGM_FI_DEV_GPU_UTL is not served")
        health = agent.get("/health")
        assert agent.scrape().value("railwatch_gpu_up", gpu="2") == 1
    assert (sample.labels["gpu"], sample.labels["modelName"]) == ("2", "NVIDIA-H100-80GB-HBM3")
    assert (health.status, health.body, process.returncode) == (200, b"OK", 0)
