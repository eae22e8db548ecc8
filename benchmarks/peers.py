"""The other tools, each timed in a process of its own.

ArviZ 0.23 and 1.x cannot share an environment, so these variables say where each is:
ARVIZ0_PYTHON, ARVIZ1_PYTHON and RSCRIPT (with the loo package). A peer without one is left out.
"""

import os
import sys

from processes import measure

PYTHONS = {
    name: os.environ[variable]
    for name, variable in (("ArviZ 0.23", "ARVIZ0_PYTHON"), ("ArviZ 1.x", "ARVIZ1_PYTHON"))
    if variable in os.environ
}
RSCRIPT = os.environ.get("RSCRIPT")

if not PYTHONS and not RSCRIPT:
    sys.exit(__doc__)


def in_python(peer, code, *arguments):
    """The numbers on the last line that the code prints."""
    return _numbers([PYTHONS[peer], "-W", "ignore", "-c", code, *map(str, arguments)])


def in_r(code, *arguments):
    prelude = "suppressMessages(library(loo)); options(warn = -1); args <- commandArgs(TRUE)\n"
    return _numbers([RSCRIPT, "-e", prelude + code, *map(str, arguments)])


def _numbers(command):
    return [float(word) for word in measure(command).output.splitlines()[-1].split()]
