"""Expected values follow the WHATWG Encoding standard's `decode`."""

import pytest

from railwatch.agent.metrics.compat.counters import parse_counters
from railwatch.collectors.common.text import chunk_decoder, decode_text
from railwatch.collectors.kernel_log.collector import relevant_lines

TEXT = "gpü 温度 🔥\r\n"
SAVED = {
    "UTF-8": TEXT.encode(),
    "UTF-8 with a mark": b"\xef\xbb\xbf" + TEXT.encode(),
    "UTF-16LE": b"\xff\xfe" + TEXT.encode("utf-16-le"),
    "UTF-16BE": b"\xfe\xff" + TEXT.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_whole_and_byte_by_byte(form):
    decode = chunk_decoder()
    assert decode_text(SAVED[form], errors="strict") == TEXT
    assert "".join(decode(bytes([byte])) for byte in SAVED[form]) == TEXT


def test_an_invalid_byte_costs_one_character_unless_strict():
    content = b"caf\xe9 " + "°C".encode()
    assert decode_text(content) == "caf\ufffd °C"
    with pytest.raises(UnicodeDecodeError):
        decode_text(content, errors="strict")


def test_a_counters_file_in_a_legacy_encoding_is_served_and_its_loss_is_named(caplog):
    content = "# café\nDCGM_FI_DEV_GPU_TEMP; gauge; In °C".encode("cp1252")
    (counter,) = parse_counters(content, "my.csv")
    assert counter[:3] == ("DCGM_FI_DEV_GPU_TEMP", "gauge", "In \ufffdC")
    (warning,) = caplog.messages
    assert warning.startswith("my.csv:2: characters are lost; save the file as UTF-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_an_xid_copied_from_a_ticket_is_found_in_any_encoding(tmp_path, encoding):
    line = "[    6.000000] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    (log := tmp_path / "dmesg.txt").write_bytes(f"title\n{line}\n".replace(" ", "\xa0").encode(encoding))
    assert relevant_lines(log) == [line]
