"""Takes the names of other namespaces' work out of a message."""

import re
from collections.abc import Container

_MAX_LENGTH = 1000
_NAME = r"(?P<namespace>[a-z0-9][-a-z0-9]{0,62})/[\w.-]*\w"
_WORK = re.compile(
    rf"(?:GPUQuota|CostBudget) {_NAME.replace('?P<namespace>', '')}"
    r"|gang \S+=\S* in (?P<of_gang>[a-z0-9][-a-z0-9]{0,62})"
    rf"|(?:gang \S+=\S* of )?(?P<kind>\b(?:pod|[A-Z]\w+) )?(?<![\w./-]){_NAME}(?P<part> \([^()]*\))?"
)


def without_others(message: str, namespace: str, namespaces: Container[str]) -> str:
    """Quotas and budgets keep their names."""

    def hidden(match: re.Match[str]) -> str:
        other = match["of_gang"] or match["namespace"]
        if other is None or other == namespace or not (other in namespaces or match["kind"] or match["of_gang"]):
            return match[0]
        kind = "gang " if match["of_gang"] else match["kind"] or ""
        return f"{kind}<in another namespace>"

    text = _WORK.sub(hidden, message)
    return text if len(text) <= _MAX_LENGTH else text[: _MAX_LENGTH - 3] + "..."
