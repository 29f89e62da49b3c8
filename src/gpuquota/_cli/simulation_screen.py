"""What `gpuquota simulate` prints."""

from collections.abc import Sequence

from rich.text import Text

from gpuquota._cli.simulation_tables import TEAM_COLUMNS, TEAM_LEGEND, notes_of, team_rows, total_rows
from gpuquota._cli.terminal import Lines, paragraph, table
from gpuquota._simulation.figures import Summary


def simulation_screen(summaries: Sequence[Summary]) -> Lines:
    several = len(summaries) > 1
    totals = table(
        ["IN ALL", *(each.manifests for each in summaries)], ([row.title, *row.cells] for row in total_rows(summaries))
    )
    teams = table(
        ["TEAM", *["MANIFESTS"] * several, *map(str.upper, TEAM_COLUMNS)],
        (
            ["" if index else team, *[row.title] * several, *row.cells]
            for team, rows in team_rows(summaries).items()
            for index, row in enumerate(rows)
        ),
    )
    notes = [line for each in notes_of(summaries) for line in paragraph(each, 0, "yellow")]
    return [*totals, Text(), *teams, Text(), *paragraph(TEAM_LEGEND, 0, "dim"), *notes]
