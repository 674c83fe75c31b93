"""Serial and part numbers that only a return needs. Most of these files are for root alone."""

from .filetree import FileTree, content, text

_DMI = {
    "vendor": "sys_vendor",
    "model": "product_name",
    "serial": "product_serial",
    "chassis_serial": "chassis_serial",
    "board_serial": "board_serial",
    "bios": "bios_version",
}
# Vital Product Data, as in section 6.4 and appendix I of the PCI Local Bus Specification 3.0.
_NAME, _READ_ONLY, _READ_WRITE = 0x82, 0x90, 0x91
_KEYWORDS = {b"SN": "serial", b"PN": "part_number", b"EC": "revision"}


def read_machine(sysfs: FileTree) -> dict[str, str]:
    return {name: value for name, file in _DMI.items() if (value := text(sysfs, f"class/dmi/id/{file}"))}


def read_card(sysfs: FileTree, pci_address: str) -> dict[str, str]:
    return parse_vpd(content(sysfs, f"bus/pci/devices/{pci_address}/vpd"))


def parse_vpd(data: bytes) -> dict[str, str]:
    """A field that is cut short is left out: half a serial number is another card's."""
    fields = {}
    while len(data) >= 3 and data[0] in (_NAME, _READ_ONLY, _READ_WRITE):
        tag, length = data[0], int.from_bytes(data[1:3], "little")
        body, data = data[3 : 3 + length], data[3 + length :]
        if tag == _NAME and len(body) == length:
            fields["product"] = body
        while tag == _READ_ONLY and len(body) >= 3 and len(body) >= 3 + body[2]:
            if body[:2] in _KEYWORDS:
                fields[_KEYWORDS[body[:2]]] = body[3 : 3 + body[2]]
            body = body[3 + body[2] :]
    decoded = {name: value.decode("ascii", "replace").strip("\0 ") for name, value in fields.items()}
    return {name: value for name, value in decoded.items() if value}
