"""node_exporter's `node_infiniband_*` series."""

from collections.abc import Callable
from operator import attrgetter

from ....collectors.readings.rdma import Port
from ..model import Metric, Scope
from ..node.infiniband import adapters, ports

_PREFIX = "node_infiniband_"

# A counter's file, and the name between the prefix and `_total`.
_COUNTERS = {
    "port_rcv_data": "port_data_received_bytes",
    "port_xmit_data": "port_data_transmitted_bytes",
    "port_rcv_packets": "port_packets_received",
    "port_xmit_packets": "port_packets_transmitted",
    "unicast_rcv_packets": "unicast_packets_received",
    "unicast_xmit_packets": "unicast_packets_transmitted",
    "multicast_rcv_packets": "multicast_packets_received",
    "multicast_xmit_packets": "multicast_packets_transmitted",
    "port_rcv_errors": "port_errors_received",
    "port_rcv_discards": "port_discards_received",
    "port_xmit_discards": "port_discards_transmitted",
    "port_rcv_constraint_errors": "port_constraint_errors_received",
    "port_xmit_constraint_errors": "port_constraint_errors_transmitted",
    "port_rcv_remote_physical_errors": "port_receive_remote_physical_errors",
    "port_rcv_switch_relay_errors": "port_receive_switch_relay_errors",
    "port_xmit_wait": "port_transmit_wait",
    "VL15_dropped": "vl15_dropped",
    "symbol_error": "symbol_error",
    "link_downed": "link_downed",
    "link_error_recovery": "link_error_recovery",
    "local_link_integrity_errors": "local_link_integrity_errors",
    "excessive_buffer_overrun_errors": "excessive_buffer_overrun_errors",
}
_LEGACY_COUNTERS = {
    "port_rcv_data_64": "legacy_data_received_bytes",
    "port_xmit_data_64": "legacy_data_transmitted_bytes",
    "port_rcv_packets_64": "legacy_packets_received",
    "port_xmit_packets_64": "legacy_packets_transmitted",
    "port_unicast_rcv_packets": "legacy_unicast_packets_received",
    "port_unicast_xmit_packets": "legacy_unicast_packets_transmitted",
    "port_multicast_rcv_packets": "legacy_multicast_packets_received",
    "port_multicast_xmit_packets": "legacy_multicast_packets_transmitted",
}
_HW_COUNTERS = {
    "duplicate_request": "duplicate_requests_packets",
    "implied_nak_seq_err": "implied_nak_seq_errors",
    "local_ack_timeout_err": "local_ack_timeout_errors",
    "np_cnp_sent": "np_cnp_packets_sent",
    "np_ecn_marked_roce_packets": "np_ecn_marked_roce_packets_received",
    "out_of_buffer": "out_of_buffer_drops",
    "out_of_sequence": "out_of_sequence_packets_received",
    "packet_seq_err": "packet_sequence_errors",
    "req_cqe_error": "req_cqes_errors",
    "req_cqe_flush_error": "req_cqes_flush_errors",
    "req_remote_access_errors": "req_remote_access_errors",
    "req_remote_invalid_request": "req_remote_invalid_request_errors",
    "resp_cqe_error": "resp_cqes_errors",
    "resp_cqe_flush_error": "resp_cqes_flush_errors",
    "resp_local_length_error": "resp_local_length_errors",
    "resp_remote_access_errors": "resp_remote_access_errors",
    "rnr_nak_retry_err": "rnr_nak_retry_packets_received",
    "roce_adp_retrans": "roce_adp_retransmits",
    "roce_adp_retrans_to": "roce_adp_retransmits_timeout",
    "roce_slow_restart": "roce_slow_restart_used",
    "roce_slow_restart_cnps": "roce_slow_restart_cnps",
    "roce_slow_restart_trans": "roce_slow_restart",  # not the file of that name
    "rp_cnp_handled": "rp_cnp_packets_handled",
    "rp_cnp_ignored": "rp_cnp_ignored_packets_received",
    "rx_atomic_requests": "rx_atomic_requests",
    "rx_dct_connect": "rx_dct_connect_requests",
    "rx_icrc_encapsulated": "rx_icrc_encapsulated_errors",
    "rx_read_requests": "rx_read_requests",
    "rx_write_requests": "rx_write_requests",
}
# A folder under the port, its member of `Port`, and its counters.
_FOLDERS = (
    ("counters", "counters", _COUNTERS),
    ("counters_ext", "legacy_counters", _LEGACY_COUNTERS),
    ("hw_counters", "hw_counters", _HW_COUNTERS),
)
_BYTES_PER_WORD = 4


def metrics() -> list[Metric]:
    adapter = Scope(("device",), adapters, _PREFIX)
    port = Scope(("device", "port"), ports, _PREFIX)
    return [
        adapter.info(
            "info",
            "An RDMA adapter, with its board, firmware and chip.",
            board_id=attrgetter("board_id"),
            firmware_version=attrgetter("firmware"),
            hca_type=attrgetter("model"),
        ),
        port.gauge(
            "state_id",
            "The port's state: 1 down, 2 init, 3 armed, 4 active, 5 deferred.",
            attrgetter("state"),
        ),
        port.gauge(
            "physical_state_id",
            "The link's state: 1 asleep, 2 polling, 3 disabled, 4 training, 5 up, 6 recovering, 7 testing.",
            attrgetter("physical_state"),
        ),
        port.gauge("rate_bytes_per_second", "The rate that the link trained at.", attrgetter("bandwidth")),
        port.gauge("lifespan_seconds", "Whole seconds for which the kernel caches hw_counters.", _lifespan),
        *(
            port.counter(
                f"{name}_total",
                f"The port's {folder}/{file}{', in bytes' if name.endswith('_bytes') else ''}.",
                _counter(member, file, _BYTES_PER_WORD if name.endswith("_bytes") else 1),
            )
            for folder, member, names in _FOLDERS
            for file, name in names.items()
        ),
    ]


def _lifespan(port: Port) -> int | None:
    return None if port.hw_counters_lifespan is None else int(port.hw_counters_lifespan)


def _counter(member: str, file: str, factor: int) -> Callable[[Port], int | None]:
    def get(port: Port) -> int | None:
        count: int | None = getattr(port, member).get(file)
        return None if count is None else count * factor

    return get
