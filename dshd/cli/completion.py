"""`dshctl completion`. Commands, options and tools are in the script itself; only jobs and titles call back."""

import argparse

from dshd.cli.commands import COMMANDS, INTERNAL, build_parser
from dshd.cli.layout import harmless
from dshd.cli.parser import Parser, tool
from dshd.cli.shell import Shell
from dshd.config.tools import TOOLS, this_caller

_SHELLS = ("bash", "zsh", "fish", "powershell", "tcsh")
_OFFERED = 100

# Each takes the lines of `dshctl completion --list KIND` and offers them quoted. shtab's own `cmd` would split a title
# at its spaces, and bash would run a `$(...)` in it.
_BASH = r"""
_dshctl_KIND() {
  local value quoted
  dshctl completion bash --list KIND 2>/dev/null | while IFS= read -r value; do
    if [[ $1 == [\"\']* ]]; then
      [[ $value == "${1:1}"* && $value != *[\"\'\\\$\`!]* ]] && printf '%s\n' "$value"
    else
      printf -v quoted %q "$value"
      [[ $quoted == "$1"* ]] && printf '%s\n' "$quoted"
    fi
  done
}"""
_ZSH = """
_dshctl_KIND() {
  local -a values=(${(f)"$(dshctl completion zsh --list KIND 2>/dev/null)"})
  compadd -a values
}"""
_POWERSHELL = r"""
function _dshctl_KIND([string]$Typed) {
  $encoding = [Console]::OutputEncoding
  try {
    [Console]::OutputEncoding = New-Object Text.UTF8Encoding $false
    $values = @(dshctl completion powershell --list KIND 2>$null)
  } finally { [Console]::OutputEncoding = $encoding }
  foreach ($value in $values) {
    if (-not $value.StartsWith($Typed.Trim('''"'), [StringComparison]::OrdinalIgnoreCase)) { continue }
    if ($value -match '^[a-z]\w*$') { $value; continue }
    "'" + [Management.Automation.Language.CodeGeneration]::EscapeSingleQuotedStringContent($value) + "'"
  }
}"""


def add_completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=_SHELLS, help="help.completion.shell")
    parser.add_argument("--list", choices=("jobs", "titles"), help=argparse.SUPPRESS)
    parser.runs(_complete)


def _complete(shell: Shell, arguments: argparse.Namespace) -> None:
    if arguments.list == "jobs":
        _print_values([job["jobId"] for job in shell.call("jobs.list", {"limit": _OFFERED})["jobs"]])
    elif arguments.list == "titles":
        rows = shell.call("catalog.list", {"caller": this_caller(), "folder": ".", "limit": _OFFERED})
        _print_values([row["title"] for row in rows["conversations"]])
    else:
        import shtab

        parser = build_parser(shell, [name for name in COMMANDS if name not in INTERNAL])
        _prepare(parser, shell)
        print(shtab.complete(parser, arguments.shell))


def _print_values(values: list[str]) -> None:
    for value in filter(None, dict.fromkeys(values)):
        print(harmless(" ".join(value.split())))


def _prepare(parser: argparse.ArgumentParser, shell: Shell) -> None:
    """Word the help texts, and say what each value can be."""
    import shtab

    completers = {"JOB": _listed("jobs"), "REF": _listed("titles"), "DIR": shtab.DIRECTORY}
    completers |= dict.fromkeys(("PATH", "FILE", "BACKUP"), shtab.FILE)
    parser.description = parser.description and shell.say(parser.description)
    parser.formatter_class = argparse.HelpFormatter
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                choice.help = shell.say(str(choice.help))
            for command in action.choices.values():
                _prepare(command, shell)
        elif action.help and action.help != argparse.SUPPRESS:
            action.help = shell.say(action.help).replace("%", "%%")
        if action.type is tool:
            action.choices = list(TOOLS)
            if action.nargs == "?":  # shtab's bash script never moves on from an optional argument.
                action.nargs = None
        elif action.metavar in completers:
            vars(action)["complete"] = completers[action.metavar]


def _listed(kind: str) -> dict[str, str | dict[str, str]]:
    """In shtab's form. tcsh cannot quote a title, so it gets only jobs."""
    functions = {"bash": _BASH, "zsh": _ZSH, "powershell": _POWERSHELL}
    return {
        **dict.fromkeys(functions, f"_dshctl_{kind}"),
        "fish": f"(dshctl completion fish --list {kind} 2>/dev/null)",
        "tcsh": "`dshctl completion tcsh --list jobs`" if kind == "jobs" else "n",
        "preamble": {name: text.replace("KIND", kind) for name, text in functions.items()},
    }
