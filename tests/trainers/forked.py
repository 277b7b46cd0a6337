"""A command in a process of its own, forked from one that has imported the libraries."""

import os
import signal
import sys
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import forkserver

from trainers.sweeps.local import process_context


def blank_picture(*arguments):
    return repr(arguments).encode()


def start_server():
    """Start the server that sweeps fork from, with all that a test's processes would import."""
    process_context().set_forkserver_preload(["tests.trainers.preloaded"])
    forkserver.ensure_running()


@contextmanager
def started(module, arguments, log=None):
    """Both output streams go to `log`, or else to a pipe that nobody reads."""
    start_server()
    process = process_context().Process(target=_run, args=(module, list(map(str, arguments)), log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run(module, arguments, log):
    if log is None:
        reader, output = os.pipe()
        os.close(reader)
    else:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", closefd=False) for descriptor in (1, 2))
    # A shell that runs the tests in the background makes its children ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(import_module(module).main(arguments))
