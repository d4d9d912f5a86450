"""The threads whose tool the user has interrupted."""

interrupted: set[int | None] = set()


def is_thread_interrupted(thread: int | None) -> bool:
    return thread in interrupted
