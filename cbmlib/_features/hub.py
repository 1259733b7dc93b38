"""Load published weights from this computer if they are here, and otherwise from the hub."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cbmlib.errors import InputError

_Loaded = TypeVar("_Loaded")
WAIT_SECONDS = 15


def cached_first(name: str, load: Callable[[], _Loaded]) -> _Loaded:
    """Call `load` offline, and only if that fails, online.

    Online, the libraries ask the hub about every file, some with no time-out, so a network that
    drops the request would hang them. Import the library first, or it may stay offline.
    """
    from huggingface_hub import constants, get_session

    if constants.HF_HUB_OFFLINE:
        return load()
    try:
        constants.HF_HUB_OFFLINE = True
        with suppress(OSError):  # it is not in the cache, or not whole
            return load()
    finally:
        constants.HF_HUB_OFFLINE = False
    try:
        get_session().head(constants.ENDPOINT, timeout=WAIT_SECONDS)
    except Exception as error:  # the client's library, and so its errors, differ between versions
        raise InputError(
            f"The weights of {name!r} are not on this computer, and {constants.ENDPOINT} does not "
            f"answer ({type(error).__name__}). Connect, or set HTTPS_PROXY. Or run the same once "
            f"on a computer that is online, and copy its Hugging Face cache to {constants.HF_HOME}."
        ) from error
    return load()
