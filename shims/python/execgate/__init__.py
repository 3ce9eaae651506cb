"""Run shell commands and Python through execgate's screen, gate, jail and ledger."""

from ._client import AsyncClient, AsyncStream
from ._request import Edit, Mode, Options, Rights
from ._results import Checked, Error, Finding, Hint, Job, Output, RequestError, Result, Status, Waiting
from ._sync import Client, Stream

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Checked",
    "Client",
    "Edit",
    "Error",
    "Finding",
    "Hint",
    "Job",
    "Mode",
    "Options",
    "Output",
    "RequestError",
    "Result",
    "Rights",
    "Status",
    "Stream",
    "Waiting",
]
