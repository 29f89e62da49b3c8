"""Why the API server refused a request. This is the only place that reads the text of its errors.

A message repeats names, values and webhooks' own words. So a pattern here matches only where the server itself writes.
"""

import re
from enum import Enum, auto

from gpuquota._api.meta import Json
from gpuquota._api.names import GROUP, NAME

FENCE = f"{NAME}-fence"
FENCED = "this is not the gpuquota leader; the leader is"
WEBHOOK_SUFFIX = f".{NAME}.{GROUP}"

_WEBHOOK_DENIED = re.compile(r'admission webhook "([^"]+)" denied the request:? ?(.*)', re.DOTALL)
_WEBHOOK_FAILED = re.compile(r'Internal error occurred: failed calling webhook "')
_POLICY_DENIED = re.compile(
    r"ValidatingAdmissionPolicy '([^']+)'(?: with binding '[^']+')? denied request: (.*)", re.DOTALL
)
# It follows a quoted copy of the object, in which every quotation mark is escaped.
_UNKNOWN_FIELD = re.compile(r'strict decoding error: unknown field "[^"]*"(, unknown field "[^"]*")*\Z')


class Cause(Enum):
    """The class of a refusal."""

    # The write is an earlier leader's.
    FENCED = auto()
    DENIED_BY_OUR_WEBHOOK = auto()
    # By any other webhook or policy.
    DENIED = auto()
    WEBHOOK_FAILED = auto()
    NAMESPACE_TERMINATING = auto()
    UNKNOWN_FIELD = auto()
    NOT_FOUND = auto()
    # The name now belongs to an object with another uid.
    REPLACED = auto()
    CONFLICT = auto()
    # Also a JSON patch whose test failed.
    INVALID = auto()
    OTHER = auto()


def classify(status: Json) -> tuple[Cause, str]:
    """The class of a Status, and what the webhook or policy said if one denied the request."""
    code, message = status.get("code"), str(status.get("message", ""))
    # First, because a webhook chooses the code and the details of its denial.
    if denial := _WEBHOOK_DENIED.match(message):
        return Cause.DENIED_BY_OUR_WEBHOOK if denial[1].endswith(WEBHOOK_SUFFIX) else Cause.DENIED, denial[2]
    if _WEBHOOK_FAILED.match(message):
        return Cause.WEBHOOK_FAILED, ""
    causes = _causes(status)
    for each in causes:
        if not each.get("field") and (denial := _POLICY_DENIED.match(str(each.get("message", "")))):
            return Cause.FENCED if denial[1] == FENCE and denial[2].startswith(FENCED) else Cause.DENIED, denial[2]
    fields = [each.get("field") for each in causes]
    if any(each.get("reason") == "NamespaceTerminating" for each in causes):
        return Cause.NAMESPACE_TERMINATING, ""
    if (code == 400 or fields == ["patch"]) and _UNKNOWN_FIELD.search(message):
        return Cause.UNKNOWN_FIELD, ""
    if code == 422:
        return Cause.REPLACED if "metadata.uid" in fields else Cause.INVALID, ""
    return Cause.NOT_FOUND if code == 404 else Cause.CONFLICT if code == 409 else Cause.OTHER, ""


def _causes(status: Json) -> list[Json]:
    """A proxy in front of the API server may answer with JSON of any shape."""
    match status:
        case {"details": {"causes": list(causes)}}:
            return [each for each in causes if isinstance(each, dict)]
    return []
