"""The value of `--env` as it is shown."""


def short_name(env: str) -> str:
    """An environment's name, less where its code lies."""
    return env.rpartition(":")[2].strip("<>")
