"""How many GPUs a pod's ResourceClaims ask for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from .objects import GPU_DRIVER, DeviceRequest, Pod, ResourceClaim

_MOST_DEVICES = 32  # that one claim can be given


class ClaimSize(NamedTuple):
    name: str  # with its namespace
    gpus: float  # infinite for all that a node has


def size_of(claim: ResourceClaim) -> ClaimSize | None:
    """Only NVIDIA's class of whole GPUs is counted, since what a site's own class selects is not known."""
    gpus = sum(map(_gpus, claim.spec.devices.requests))
    return ClaimSize(f"{claim.metadata.namespace}/{claim.metadata.name}", gpus) if gpus else None


def _gpus(request: DeviceRequest) -> float:
    """Of alternatives, the least."""
    return min(
        (
            (math.inf if each.allocation_mode == "All" else min(max(each.count, 1), _MOST_DEVICES))
            if each.device_class_name == GPU_DRIVER
            else 0
            for each in ([request.exactly] if request.exactly else request.first_available)
        ),
        default=0,
    )


class ClaimIndex:
    def __init__(self) -> None:
        self._claims: Mapping[str, ClaimSize] = {}
        self._by_name: dict[str, float] | None = None

    def update(self, claims: Mapping[str, ClaimSize]) -> None:
        self._claims, self._by_name = claims, None

    def gpus(self, pod: Pod) -> float:
        # The pod's status names the claims that were made from templates.
        claims = (*(pod.spec.resource_claims or ()), *(pod.status.resource_claim_statuses or ()))
        names = {f"{pod.metadata.namespace}/{each.resource_claim_name}" for each in claims}
        if not names:
            return 0
        if self._by_name is None:
            self._by_name = dict(self._claims.values())
        return sum(self._by_name.get(name, 0) for name in names)
