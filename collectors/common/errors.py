"""The errors that railwatch raises on purpose. Each message is one line, fit to show an operator."""


class InputError(Exception):
    """A setting, argument, request or file is wrong. The message names it and the cause."""


class CollectorError(Exception):
    """A collector could not read what it should be able to read."""


class NotPresentError(CollectorError):
    """There is nothing to read on this machine, which is no fault: no GPU, no RDMA device."""
