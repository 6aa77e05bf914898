"""Click's shell completion, taught that Kaldi's words have parts: `--name=value`, and `scp:FILE`."""

import re

from click.shell_completion import BashComplete, ZshComplete, add_completion_class


class _Bash(BashComplete):
    """Bash cuts words at `=` and `:`. They are joined for parsing; bash replaces only the last part."""

    def get_completion_args(self) -> tuple[list[str], str]:
        args, incomplete = super().get_completion_args()
        *args, incomplete = re.sub(r"\n([=:])\n?", r"\1", "\n".join([*args, incomplete])).split("\n")
        return args, incomplete


class _Zsh(ZshComplete):
    """Click's script would replace the whole word, and look for a file whose name starts with `scp:`."""

    source_template = """\
%(complete_func)s() {
    local type value help
    local -a answer choices
    local -x COMP_WORDS="$words" COMP_CWORD=$((CURRENT - 1))
    answer=("${(@f)$(%(complete_var)s=zsh_complete $words[1])}")
    compset -P '*[=:]'
    for type value help in $answer; do
        if [[ $type == plain ]]; then choices+=("$value${${help:#_}:+:$help}"); else _files; fi
    done
    _describe %(prog_name)s choices
}
compdef %(complete_func)s %(prog_name)s
"""


def register_shells() -> None:
    add_completion_class(_Bash)
    add_completion_class(_Zsh)
