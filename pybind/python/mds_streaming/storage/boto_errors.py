"""S3's refusals, as both the built-in exception and the one that upstream's callers catch."""

from botocore.exceptions import ClientError


class S3Error(OSError, ClientError):  # type: ignore[misc]
    """A DataLoader makes it again from its message alone, so the rest is optional."""

    operation_name = "Request"

    def __init__(self, message: str, status: int = 0, code: str | None = None) -> None:
        OSError.__init__(self, message)
        # boto3 asks with HEAD first, which has no body, so it names these two by their status.
        code = str(status) if code in (None, "AccessDenied", "NoSuchKey") else code
        self.response = {
            "Error": {"Code": code, "Message": message},
            "ResponseMetadata": {"HTTPStatusCode": status},
        }


class S3NotFoundError(S3Error, FileNotFoundError):
    pass


class S3PermissionError(S3Error, PermissionError):
    pass


def make(message: str, status: int, code: str | None) -> S3Error:
    kinds = {401: S3PermissionError, 403: S3PermissionError, 404: S3NotFoundError}
    return kinds.get(status, S3Error)(message, status, code)
