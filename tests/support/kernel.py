"""Notebooks run by a real kernel, through nbclient."""

import json
import re

import nbformat
from nbclient import NotebookClient

LOAD = "%load_ext nbmonitor"
IMPORTS = "import nbmonitor, torch\ntorch.set_num_threads(1)\nfrom tests.support.training import *"
SUMMARY = "import json, nbmonitor; print(json.dumps(nbmonitor.current().summary().to_dict()))"


def execute(cells, **options):
    """`cells` are sources, or a notebook. Returns its cells, with their outputs."""
    if isinstance(cells, list):
        cells = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    return NotebookClient(cells, timeout=600, kernel_name="python3", **options).execute().cells


def html_of(cell):
    return "".join(output.get("data", {}).get("text/html", "") for output in cell.get("outputs", ()))


def printed(cell, stream="stdout"):
    return "".join(output.text for output in cell.outputs if output.get("name") == stream)


def verdicts(cell):
    return re.findall(r'data-nbmonitor-verdict="(.*?)"', html_of(cell))


def summary_in(cell):
    return json.loads(printed(cell))
