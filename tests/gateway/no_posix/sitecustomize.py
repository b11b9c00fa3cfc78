"""On the PYTHONPATH, this takes from a process and its children what Windows lacks, as far as Python can do without."""

import asyncio
import fcntl
import os
import signal
import sys


def sync_only_writable(descriptor, fsync=os.fsync):
    if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
        raise OSError("bad file descriptor")
    fsync(descriptor)


def not_implemented(*_):
    raise NotImplementedError


sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "tty", "pty", "syslog"]))
for name in ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM", "alarm", "setitimer"]:
    delattr(signal, name)
for name in ["fork", "chown", "fchown", "killpg", "setsid", "nice", "mkfifo", "pread", "pwrite", "fdatasync", "lockf"]:
    delattr(os, name)
os.fsync = sync_only_writable
for name in ["add_signal_handler", "create_unix_server", "create_unix_connection"]:
    setattr(asyncio.SelectorEventLoop, name, not_implemented)
