"""kubectl's flags, for the commands that only look."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gpuquota._cli.completion import namespace_names

Namespace = Annotated[
    str | None, Parameter(alias="-n", help="The namespace. Default: the context's.", completer=namespace_names)
]
AllNamespaces = Annotated[bool, Parameter(alias="-A", help="Look at every namespace.")]
Output = Annotated[Literal["json", "yaml"] | None, Parameter(alias="-o", help="Print data instead of text.")]
Settings = Annotated[Path | None, Parameter(help="The manager's config file. Default: the one that is installed.")]
