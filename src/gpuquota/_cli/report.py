"""`gpuquota report`: GPU-hours and dollars, from the budgets' checkpoints."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from gpuquota._api.errors import UserError
from gpuquota._cli.common import Cluster

if TYPE_CHECKING:
    from gpuquota._api.budget import CostBudget
    from gpuquota._kube.client import Client


def report(
    budget: Annotated[str | None, Parameter(help="One budget. Default: all of them.")] = None,
    /,
    *,
    namespace: Annotated[str | None, Parameter(name=["--namespace", "-n"], help="The budgets' namespace.")] = None,
    all_namespaces: Annotated[
        bool, Parameter(name=["--all-namespaces", "-A"], help="Budgets in every namespace.")
    ] = False,
    period: Annotated[
        str, Parameter(help="current, previous, a number of periods back, or a date YYYY-MM-DD.")
    ] = "current",
    by: Annotated[
        str, Parameter(help="Any of namespace, model and group, with commas; or budget alone.")
    ] = "namespace,model,group",
    output: Annotated[
        Literal["table", "json", "yaml", "csv"], Parameter(name=["--output", "-o"], help="The format.")
    ] = "table",
    cluster: Cluster = Cluster(),
) -> None:
    """Show GPU-hours and dollars by budget, namespace, model and label."""
    from gpuquota._api.budget import CostBudget
    from gpuquota._cli.spend import as_csv, as_table, parse_columns, parse_period, spend_of
    from gpuquota._kube.resources import BUDGETS

    columns, which = parse_columns(by), parse_period(period)

    async def read(client: "Client") -> list["CostBudget"]:
        scope = "" if all_namespaces else namespace or client.namespace
        budgets = [
            each for each in await client.list(BUDGETS.path(scope), CostBudget) if budget in (None, each.metadata.name)
        ]
        if budget and not budgets:
            raise UserError(f"there is no CostBudget {budget} in {f'namespace {scope}' if scope else 'any namespace'}")
        return budgets

    spends = [spend for each in cluster.run(read) if (spend := spend_of(each, which, columns))]
    if not spends:
        print(
            f"No budget has figures for that period{'' if all_namespaces else ' here; -A looks everywhere'}.",
            file=sys.stderr,
        )
    if output == "json":
        import json

        print(json.dumps({"budgets": spends}, indent=2))
    elif output == "yaml":
        from gpuquota._manifests.yaml import dump_documents

        print(dump_documents([{"budgets": spends}]), end="")
    else:
        print(as_csv(spends, columns) if output == "csv" else as_table(spends, columns), end="")


COMMANDS = (report,)
