"""The active profile: that of the context, else that of the process."""

import contextvars
import os

routed: contextvars.ContextVar[str] = contextvars.ContextVar("routed")


def get_active_profile_name() -> str:
    return routed.get(os.environ.get("STAND_IN_PROFILE", "default"))
