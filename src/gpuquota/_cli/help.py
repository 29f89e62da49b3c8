"""Help in kubectl's layout. The parser's own loads a rendering library, which takes a third of the time allowed."""

import shutil
import textwrap
from collections.abc import Callable, Mapping

from cyclopts import App
from cyclopts.argument import Argument

_HELP_FLAG = "-h, --help", "Show this help."


def overview(app: App, commands: Mapping[str, Callable[..., None]]) -> str:
    program = app.name[0]
    listed = _columns([(name, command.__doc__ or "") for name, command in commands.items()])
    flags = _columns([_HELP_FLAG, ("--version", "Show the version.")])
    return f"{app.help}\n\nUsage: {program} COMMAND [flags]\n\nCommands:\n{listed}\n\nFlags:\n{flags}"


def command_help(app: App, name: str) -> str:
    shown = [
        each for each in app[name].assemble_argument_collection(default_parameter=app.default_parameter) if each.show
    ]
    positional = [each for each in shown if each.index is not None]
    flags = [_flag(each) for each in shown if each.index is None]
    words = (
        each.field_info.name.upper() if each.required else f"[{each.field_info.name.upper()}]" for each in positional
    )
    text = f"{app[name].help.strip()}\n\nUsage: {' '.join([app.name[0], name, *words])} [flags]\n"
    if positional:
        text += f"\nArguments:\n{_columns([(each.field_info.name.upper(), _about(each)) for each in positional])}\n"
    return f"{text}\nFlags:\n{_columns([*flags, _HELP_FLAG])}"


def _flag(argument: Argument) -> tuple[str, str]:
    names = sorted((each for each in argument.names if each.startswith("-")), key=len)
    value = "" if argument.hint is bool else f" {names[-1].rpartition('-')[2].upper()}"
    return ", ".join(names) + value, _about(argument)


def _about(argument: Argument) -> str:
    choices, default = argument.get_choices(), argument.field_info.default
    notes = [argument.parameter.help or "", f"One of {', '.join(choices)}." if choices else ""]
    notes.append("Required." if argument.required else f"Default {default}." if default else "")
    return " ".join(filter(None, notes))


def _columns(rows: list[tuple[str, str]]) -> str:
    margin = max(len(name) for name, _ in rows) + 5
    width = max(min(shutil.get_terminal_size((120, 0)).columns, 120), margin + 30)
    return "\n".join(
        textwrap.fill(about, width, initial_indent=f"  {name}".ljust(margin), subsequent_indent=" " * margin)
        or f"  {name}"
        for name, about in rows
    )
