"""The processes and threads that run users' code, for a loader's workers and for transforms."""


def timed_out(seconds: float) -> RuntimeError:
    return RuntimeError(f"DataLoader timed out after {seconds} seconds")
