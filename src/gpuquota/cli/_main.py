"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys

from cyclopts import App, Parameter

from gpuquota.api._errors import UserError
from gpuquota.cli import _operate, _report, _try_out


def _version() -> str:
    from importlib.metadata import version

    return version("gpuquota")


def build_app() -> App:
    app = App(
        name="gpuquota",
        help="Share a Kubernetes cluster's GPUs between teams.",
        version=_version,
        default_parameter=Parameter(negative=()),
        help_format="plaintext",
        help_formatter="plain",
    )
    for command in (*_try_out.COMMANDS, *_operate.COMMANDS, *_report.COMMANDS):
        app.command(command)
    return app


def main() -> None:
    try:
        build_app()()
    except UserError as error:
        sys.exit(f"gpuquota: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would complain again while it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
