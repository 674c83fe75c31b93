"""Which names a node keeps out of its readings, and so out of every output."""

from ...collectors.common.errors import InputError
from ..settings.node import Settings


def hidden_names(settings: Settings) -> set[str]:
    """An id travels on to the cluster service, which may be open, so no credential here frees that one."""
    if settings.user_names:
        return set(settings.hide)
    return {*settings.hide, "user_id" if _requires_credential(settings) else "user"}


def _requires_credential(settings: Settings) -> bool:
    """It holds for the life of the process: a reload cannot turn authentication off."""
    if settings.bearer_token_file or not settings.web_config_file:
        return bool(settings.bearer_token_file)
    from ..settings.credentials.reloading import TrackedFiles
    from ..settings.credentials.server import load_web_config

    try:
        config = load_web_config(settings.web_config_file, TrackedFiles())
    except InputError:  # a command may lack the right to read it; the agent has already refused it
        return False
    return bool(config.users) or config.requires_certificate or config.allowed_names is not None
