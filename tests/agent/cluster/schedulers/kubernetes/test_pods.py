import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cluster.schedulers.kubernetes.jobs import JobIndex
from railwatch.agent.cluster.schedulers.kubernetes.objects import Pod
from railwatch.agent.cluster.schedulers.kubernetes.pods import JobPod, gpus_of, job_of, preferences_of
from railwatch.agent.placement.cluster.request import DeclaredJob, FleetRequest
from railwatch.collectors.common.clock import ManualClock

FIELDS = ("bandwidth", "priority", "pods", "near", "partition")


def pod(spec=None, **metadata):
    return msgspec.convert({"metadata": {"namespace": "ml", **metadata}, "spec": spec or {}}, Pod)


def annotated(spec=None, **fields):
    return preferences_of(
        pod(spec, annotations={f"railwatch.io/{name}": text for name, text in fields.items()})
    )


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"job-name": "j"}},
        {"labels": {"batch.kubernetes.io/job-name": "j-workers-0", "jobset.sigs.k8s.io/jobset-name": "j"}},
        {"labels": {"training.kubeflow.org/job-name": "j"}},
        {"labels": {"volcano.sh/job-name": "j"}},
        {"annotations": {"scheduling.k8s.io/group-name": "j"}},
        {"labels": {"kueue.x-k8s.io/pod-group-name": "j"}},
        {"labels": {"leaderworkerset.sigs.k8s.io/name": "all", "leaderworkerset.sigs.k8s.io/group-key": "j"}},
        {"labels": {"railwatch.io/job": "j", "job-name": "other"}},
        {"labels": {"own": "j", "railwatch.io/job": "other"}},
        {"labels": {"own": ""}, "ownerReferences": [{"kind": "MPIJob", "name": "j"}]},
    ],
)
def test_a_pods_job(metadata):
    assert job_of(pod(**metadata), ["own"]) == "ml/j"


@pytest.mark.parametrize("kind", ["ReplicaSet", "DaemonSet", "StatefulSet"])
def test_replicas_are_no_job(kind):
    assert job_of(pod(ownerReferences=[{"kind": kind, "name": "web"}])) is None


def test_gpus_are_summed_over_containers():
    limits = [
        {"nvidia.com/gpu": "4", "cpu": "9"},
        {"nvidia.com/gpu": 2},
        {"nvidia.com/mig-1g.10gb": "7"},
        {"nvidia.com/mig-2g.20gb": "0", "nvidia.com/gpu.shared": 0},
        None,
    ]
    assert gpus_of(pod({"containers": [{"resources": {"limits": each}} for each in limits]})) == 7


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("bandwidth", "400Gb/s", 50e9),
        ("bandwidth", " 12.5 GB/s\n", 12.5e9),
        ("priority", "-3", -3),
        ("pods", "16", 16),
        ("near", "store1, store2", ("store1", "store2")),
        ("partition", "0x800A", 0x800A),
    ],
)
def test_an_annotation(field, text, value):
    preferences = annotated(**{field: text})
    assert (getattr(preferences, field), preferences.mistakes) == (value, ())


@pytest.mark.parametrize(
    ("field", "text"),
    [
        *(("bandwidth", text) for text in ("25G", "0GB/s", "nanGB/s", "999999TB/s")),
        *(("partition", text) for text in ("8001", "0x8000", "0x10001")),
        ("priority", "2147483648"),
        ("pods", "0"),
        ("near", ","),
    ],
)
def test_a_bad_annotation_is_named_and_spoils_no_other(field, text):
    preferences = annotated(**{"bandwidth": "1GB/s", "pods": "2", field: text})
    ((named, words),) = preferences.mistakes
    assert named == field
    assert words.startswith(f"annotation railwatch.io/{field}: {text!r} is not valid: expected")
    assert preferences.bandwidth == 1e9 or preferences.pods == 2


def test_a_name_that_no_host_can_have_is_not_kept():
    preferences = annotated(near="store1," + "x" * 254)
    assert (preferences.near, [field for field, _ in preferences.mistakes]) == ((), ["near"])


def test_what_kubernetes_already_knows_is_the_default():
    preferences = preferences_of(
        pod({"priority": 1000}, annotations={"leaderworkerset.sigs.k8s.io/size": "4"})
    )
    assert (preferences.priority, preferences.pods, preferences.declared) == (1000, 4, False)
    assert annotated({"priority": 1000}, priority="5").priority == 5


@given(
    st.dictionaries(
        st.sampled_from(FIELDS), st.text() | st.from_regex(r"-?(0x)?\d{1,11}(GB/s)?", fullmatch=True)
    )
)
def test_any_annotations_give_a_valid_request(fields):
    preferences = annotated(**fields)
    request = {name: getattr(preferences, name) for name in ("bandwidth", "priority", "partition")}
    assert msgspec.convert(request, FleetRequest).priority == preferences.priority
    assert all(words.isprintable() for _, words in preferences.mistakes)


def test_a_guess_stands_until_the_pod_is_bound_or_forgotten():
    jobs = JobIndex(clock := ManualClock())
    jobs.expect("ml/j", "pod1", "a")
    jobs.expect("ml/j", "pod2", "b")
    jobs.expect("ml/other", "pod3", "c")
    assert (jobs.nodes("ml/j", "pod9"), jobs.nodes("ml/j", "pod2")) == (["a", "b"], ["a"])
    jobs.update({"pod1": JobPod("ml/j", "z", None, 0, False)})
    assert jobs.nodes("ml/j", "pod9") == ["z", "b"]
    clock.advance(61)
    assert jobs.nodes("ml/j", "pod9") == ["z"]


def test_a_job_is_declared_on_all_its_hosts_if_one_pod_speaks():
    jobs = JobIndex(ManualClock())
    members = [
        ("ml/j", "a.org", 5e9, 7, True),
        ("ml/j", "b", None, 99, False),
        ("ml/quiet", "c", None, 9, False),
    ]
    jobs.update({str(number): JobPod(*each) for number, each in enumerate(members)})
    assert jobs.declared({"a.org": "a"}) == [
        DeclaredJob(name="ml/j", hosts=("a", "b"), bandwidth=5e9, priority=7)
    ]
