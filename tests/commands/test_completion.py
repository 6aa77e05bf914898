"""The Tab key, pressed in real shells that were set up as docs/install.md says."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

SHELLS = {
    "bash": ("--norc", 'eval "$(_THCONV_COMPLETE=bash_source thconv)"'),
    "zsh": ("-f", 'autoload -U compinit; compinit -uD; eval "$(_THCONV_COMPLETE=zsh_source thconv)"'),
}
COMPLETIONS = {
    "forw": "forward",
    "forward --row": "forward --row-order",
    "forward --backend=nu": "forward --backend=numpy",
    "forward --strict=f": "forward --strict=false",
    "forward --config=fe": "forward --config=feats.scp",
    "forward --edges=zero --strict a b scp:fe": "forward --edges=zero --strict a b scp:feats.scp",
    "copy-feats ark:a ark,t:fe": "copy-feats ark:a ark,t:feats.scp",
    "compute --ivectors=scp:fe": "compute --ivectors=scp:feats.scp",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(thconv_on_path, workdir, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not on PATH")
    Path("feats.scp").touch()
    option, setup = SHELLS[shell]
    # Ctrl-A goes to the start of the line, to make a command that notes what the line has become.
    keys = [
        f"{setup}; set -o emacs",
        *(f"thconv {typed}\t\x01echo >>lines " for typed in COMPLETIONS),
        "exit",
    ]
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    environment = os.environ | {"TERM": "xterm", "HISTFILE": os.devnull}
    with subprocess.Popen(
        [shell, option, "-i"], env=environment, start_new_session=True, **streams
    ) as process:
        os.write(keyboard, "".join(f"{line}\n" for line in keys).encode())
        try:
            process.wait(60)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert Path("lines").read_text().splitlines() == [f"thconv {line}" for line in COMPLETIONS.values()]
