"""The command line. Nothing heavy is imported until a command runs."""

import io
import os
import sys
from collections.abc import Sequence

from leadlab.cli.parser import build_parser
from leadlab.errors import LeadlabError


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a name that the terminal cannot show must not stop a run
    args = build_parser().parse_args(arguments)

    from leadlab.cli.terminal import progress_bars, warn

    try:
        with progress_bars():
            return int(args.run(args) or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LeadlabError, OSError) as error:
        warn(f"leadlab: {error}")
    except MemoryError:
        warn("leadlab: Out of memory. Partition the log by market, or use a larger machine.")
    except KeyboardInterrupt:
        warn("leadlab: Interrupted. A study resumes from its finished stages if you run it again.")
        return 130
    return 1
