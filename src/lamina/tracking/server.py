"""MLflow's own UI, on loopback."""

import os
import socket
import sys
from typing import NoReturn

from lamina.errors import InputError
from lamina.store.layout import Results
from lamina.tracking import repair, target
from lamina.tracking.view import VIEW

HOST = "127.0.0.1"


def serve(results: Results, port: int) -> NoReturn:
    """Becomes the server, so that stopping this process stops it."""
    uri = target.own_server()
    if uri and uri.startswith(("http:", "https:", "databricks")):
        raise InputError(f"MLFLOW_TRACKING_URI is set, so the runs are at {target.without_credentials(uri)}; open that")
    if not uri:
        if results.scratch.is_dir() or results.mlflow_database.exists():
            _mend(results)
        if not results.mlflow_database.exists():
            raise InputError(f"there is no {results.mlflow_database}; run a study first, or give --results")
        os.chdir(results.root)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(f"port {port} cannot be used ({error.strerror}); choose another with --port") from None
    print(f"MLflow is starting at http://{HOST}:{port} (Ctrl-C stops it)", flush=True)
    # The UI's own first page is about LLM traces, and shows no run.
    for number, name, has_view in [] if uri else target.experiments(results):
        link = f"http://{HOST}:{port}/#/experiments/{number}/runs?workflowType=machine_learning"
        if has_view:
            link += f"&viewStateShareKey={VIEW}"
            link += f"\n    curves by layer: {link}&compareRunsMode=CHART"
        print(f"  {name}: {link}", flush=True)
    # By default the server starts 16 processes and takes over 3 GB.
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri or target.EMBEDDED_URI}
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], target.QUIET | os.environ | lean)


def _mend(results: Results) -> None:
    warnings = repair.set_aside_if_damaged(results)
    with target.writer_lock(results):
        target.adopt_database(results)
    for warning in (*warnings, *repair.restore_studies(results)):
        print(f"warning: {warning}", file=sys.stderr, flush=True)
