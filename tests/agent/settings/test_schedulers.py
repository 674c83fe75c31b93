from fractions import Fraction

import pytest

from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.collectors.common.errors import InputError


def test_nothing_is_reached_or_changed_by_default():
    settings = load(ClusterSettings, {}, {"KUBECONFIG": "/x", "KUBERNETES_SERVICE_HOST": "127.0.0.1"})
    assert (settings.kubeconfig, settings.kubernetes_publish) == (None, ())
    assert (settings.slurm_write, settings.slurm_drain, settings.slurm_topology) == (False, False, None)


def test_values():
    given = {"max_excluded": "2.5%", "kubeconfig": "k", "kubernetes_agents": "gpu/agents"}
    settings = load(ClusterSettings, given, {"RAILWATCH_KUBERNETES_PUBLISH": "labels, taint"})
    assert (settings.max_excluded, settings.kubernetes_agents) == (Fraction(1, 40), ("gpu", "agents"))
    assert settings.kubernetes_publish == ("labels", "taint")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("max_excluded", "1", "expected a percentage"),
        ("max_excluded", "101%", "expected a percentage"),
        ("kubernetes_lease", "../nodes", "expected NAME or NAMESPACE/NAME"),
        ("kubernetes_label", "leaf=a b", "expected a Kubernetes key"),
        ("kubernetes_publish", "taint", "--kubernetes-publish needs --kubeconfig"),
        ("dry_run", "labels", "--dry-run labels needs --kubeconfig"),
        ("dry_run", "topology", "--dry-run topology needs --slurm-topology"),
        ("slurm_reconfigure", "true", "--slurm-reconfigure needs --slurm-topology"),
        ("slurm_write", "true", "--slurm-write needs --slurm-topology or --slurm-drain"),
    ],
)
def test_refusals(name, value, words):
    with pytest.raises(InputError, match=words):
        load(ClusterSettings, {name: value}, {})
