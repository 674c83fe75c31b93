"""dcgm-exporter's flags and variables, up to release 4.9, and which of them are supported."""

from typing import NamedTuple


class Flag(NamedTuple):
    name: str
    alias: str
    variable: str  # `*` stands for DCGM_EXPORTER_
    default: str
    help: str = ""  # of a supported flag
    unsupported: str = ""  # why any other value than the default is refused

    @property
    def environment_name(self) -> str:
        return self.variable.replace("*", "DCGM_EXPORTER_")

    @property
    def switch(self) -> bool:
        return self.default in ("true", "false")


def _unsupported(reason: str, *rows: tuple[str, str, str, str]) -> list[Flag]:
    return [Flag(*row, unsupported=reason) for row in rows]


DEFAULT_COUNTERS = "/etc/dcgm-exporter/default-counters.csv"
KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
FLAGS = (
    Flag("collectors", "f", "*COLLECTORS", DEFAULT_COUNTERS, "The counters file."),
    Flag("address", "a", "*LISTEN", ":9400", "Where to serve HTTP."),
    Flag("collect-interval", "c", "*INTERVAL", "30000", "Milliseconds between samples."),
    Flag("remote-hostengine-info", "r", "DCGM_REMOTE_HOSTENGINE_INFO", "",
         "A host engine: HOST:PORT, tcp://HOST:PORT or unix:///PATH. Unset, an installed DCGM is embedded."),
    Flag("devices", "d", "*DEVICES_STR", "f", "f, g, i, g+i, or g with GPU indexes such as g:0,2-4."),
    Flag("no-hostname", "n", "*NO_HOSTNAME", "false", "Leave out the host label."),
    Flag("use-old-namespace", "o", "*USE_OLD_NAMESPACE", "false", "Spell labels as release 1.x did."),
    Flag("replace-blanks-in-model-name", "rbmn", "*REPLACE_BLANKS_IN_MODEL_NAME", "false",
         "Write dashes for the blanks in modelName."),
    Flag("xid-count-window-size", "x", "*XID_COUNT_WINDOW_SIZE", "300000",
         "Milliseconds that DCGM_EXP_XID_ERRORS_COUNT looks back."),
    Flag("kubernetes", "k", "*KUBERNETES", "false", "Label series with the pod that holds the device."),
    Flag("kubernetes-enable-pod-uid", "", "*KUBERNETES_ENABLE_POD_UID", "false", "Add pod_uid."),
    Flag("kubernetes-enable-dra", "", "KUBERNETES_ENABLE_DRA", "false", "Label devices held by DRA claims."),
    Flag("kubernetes-virtual-gpus", "", "KUBERNETES_VIRTUAL_GPUS", "false",
         "Repeat a shared GPU's series for each pod."),
    Flag("kubernetes-gpu-id-type", "", "*KUBERNETES_GPU_ID_TYPE", "uid",
         "uid or device-name. Both are always recognised."),
    Flag("nvidia-resource-names", "", "NVIDIA_RESOURCE_NAMES", "",
         "GPUs are recognised under these resource names, as under any other."),
    Flag("pod-resources-kubelet-socket", "", "DCGM_POD_RESOURCES_KUBELET_SOCKET", KUBELET_SOCKET,
         "The kubelet's pod-resources socket."),
    Flag("hpc-job-mapping-dir", "", "DCGM_HPC_JOB_MAPPING_DIR", "", "The directory that maps GPUs to jobs."),
    Flag("web-config-file", "", "*WEB_CONFIG_FILE", "", "TLS, client certificates and passwords."),
    Flag("debug", "", "*DEBUG", "false", "Log in detail."),
    Flag("disable-startup-validate", "", "DISABLE_STARTUP_VALIDATE", "false",
         "Start without DCGM's library, as railwatch always does."),
    *_unsupported("give the counters as a file, with --collectors",
        ("configmap-data", "m", "*CONFIGMAP_DATA", "none"),
        ("config-file", "", "*CONFIG_FILE", "")),
    *_unsupported("railwatch does not ask the API server for pods; join with kube_pod_labels",
        ("kubernetes-enable-pod-labels", "", "*KUBERNETES_ENABLE_POD_LABELS", "false"),
        ("kubernetes-pod-label-allowlist-regex", "", "*KUBERNETES_POD_LABEL_ALLOWLIST_REGEX", "")),
    *_unsupported("containers are named on railwatch's own workload series",
        ("container-labels", "", "*CONTAINER_LABELS", "false"),
        ("container-runtime-socket", "", "DCGM_CONTAINER_RUNTIME_SOCKET", "")),
    *_unsupported("every switch and CPU is served",
        ("switch-devices", "s", "*OTHER_DEVICES_STR", "f"),
        ("cpu-devices", "p", "*CPU_DEVICES_STR", "f")),
    *_unsupported("use RAILWATCH_SIMULATE", ("fake-gpus", "", "*USE_FAKE_GPUS", "false")),
    *_unsupported("railwatch opens its own socket", ("web-systemd-socket", "", "*SYSTEMD_SOCKET", "false")),
    *_unsupported("a scrape is answered from memory, and has no limits to tune",
        ("web-read-timeout", "", "*WEB_READ_TIMEOUT", "10s"),
        ("web-write-timeout", "", "*WEB_WRITE_TIMEOUT", "30s"),
        ("max-concurrent-scrapes", "", "*MAX_CONCURRENT_SCRAPES", "16")),
    *_unsupported("DCGM_EXP_CLOCK_EVENTS_COUNT is not served",
        ("clock-events-count-window-size", "", "*CLOCK_EVENTS_COUNT_WINDOW_SIZE", "300000")),
    *_unsupported("the log is plain text", ("log-format", "", "*LOG_FORMAT", "text")),
    *_unsupported("railwatch manages DCGM's log and watches by itself",
        ("enable-dcgm-log", "", "*ENABLE_DCGM_LOG", "false"),
        ("dcgm-log-level", "", "*DCGM_LOG_LEVEL", "NONE"),
        ("dcgm-cleanup-timeout", "", "*DCGM_CLEANUP_TIMEOUT", "5m"),
        ("watch-max-keep-age", "", "*WATCH_MAX_KEEP_AGE", "10m"),
        ("watch-max-keep-samples", "", "*WATCH_MAX_KEEP_SAMPLES", "0")),
    *_unsupported("run railwatch release before unbinding a GPU",
        ("enable-gpu-bind-unbind-watch", "", "*ENABLE_GPU_BIND_UNBIND_WATCH", "false"),
        ("gpu-bind-unbind-poll-interval", "", "*GPU_BIND_UNBIND_POLL_INTERVAL", "1s")),
    *_unsupported("there is no Go runtime; the agent's own series are always served",
        ("enable-pprof", "", "*ENABLE_PPROF", "false"),
        ("enable-exporter-metrics", "", "*ENABLE_EXPORTER_METRICS", "false")),
    *_unsupported("the limits on job-mapping files are fixed",
        ("hpc-job-mapping-max-file-bytes", "", "DCGM_HPC_JOB_MAPPING_MAX_FILE_BYTES", "65536"),
        ("hpc-job-mapping-max-job-id-bytes", "", "DCGM_HPC_JOB_MAPPING_MAX_JOB_ID_BYTES", "256"),
        ("hpc-job-mapping-max-jobs-per-file", "", "DCGM_HPC_JOB_MAPPING_MAX_JOBS_PER_FILE", "64")),
    *_unsupported("use railwatch capture",
        ("dump-enabled", "", "*DUMP_ENABLED", "false"),
        ("dump-directory", "", "*DUMP_DIRECTORY", "/tmp/dcgm-exporter-debug"),
        ("dump-retention", "", "*DUMP_RETENTION", "24"),
        ("dump-compression", "", "*DUMP_COMPRESSION", "true"),
        ("dump-min-interval", "", "*DUMP_MIN_INTERVAL", "1m"),
        ("dump-max-file-bytes", "", "*DUMP_MAX_FILE_BYTES", "16777216"),
        ("dump-max-total-bytes", "", "*DUMP_MAX_TOTAL_BYTES", "268435456"),
        ("dump-max-files", "", "*DUMP_MAX_FILES", "128")),
    Flag("help", "h", "", "false", "Show this page."),
    Flag("version", "v", "", "false", "Show railwatch's version."),
)  # fmt: skip
