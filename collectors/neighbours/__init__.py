"""The switch port at the far end of each cable, from smpquery or LLDP."""
