"""Takes the user's files, the network and other processes out of a process's reach, for good.

Landlock guards files, and a seccomp filter refuses the calls that Landlock does not cover. Neither
needs privileges or namespaces, so both work in an ordinary container. Children inherit them.
A confined program runs this file's text first, so it imports only the standard library.
"""

import ctypes
import errno
import os
import site
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}  # by Landlock's version: how many it knows
_TRUNCATION_SINCE, _SCOPES_SINCE, _UNIX_SOCKETS_SINCE = 3, 6, 9
_SCOPES = 1 | 2  # abstract sockets and signals reach no process outside

_SYSTEM = [
    *(f"{root}/{x}" for root in ("", "/usr", "/usr/local") for x in ("bin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/nix/store", "/etc/ld.so.cache", "/etc/localtime"),
    *("/dev/urandom", "/dev/zero", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
    # `mimetypes` fails on a table that it finds and cannot read.
    *("/dev/random", "/etc/mime.types", "/etc/apache2/mime.types", "/etc/httpd/conf/mime.types"),
]

# For each architecture: its number in a filter, and its calls' numbers.
_CALLS = {
    "x86_64": {
        "architecture": [0xC000003E],
        "sockets": [41, 53],  # socket, socketpair
        "shared": [30, 248, 249, 250],  # shmat, and the kernel's key rings
        "signals": [62, 129, 200, 234, 297],
        "truncate": [76],
        "metadata": [
            90,
            91,
            92,
            93,
            94,
            132,
            188,
            189,
            190,
            197,
            198,
            199,
            235,
            260,
            261,
            268,
            280,
        ],
    },
    "aarch64": {
        "architecture": [0xC00000B7],
        "sockets": [198, 199],
        "shared": [196, 217, 218, 219],
        "signals": [129, 130, 131, 138, 240],
        "truncate": [45],
        "metadata": [5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88],
    },
}
_IO_URING, _NEWER_METADATA = 425, [452, 463, 466, 469]  # the same on both


def can_confine() -> bool:
    return sys.platform == "linux" and os.uname().machine in _CALLS and _landlock_version() > 0


def confine(scratch: str, readable: Iterable[str] = ()) -> None:
    """From now on, write only in `scratch`, and read only that, `readable` and installed code.

    It holds for the calling thread, so call it in a process that has no other.
    """
    version = _landlock_version()
    _call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
    _limit_files(version, scratch, [*_SYSTEM, *_python_folders(), *readable])
    _limit_calls(version)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # root keeps no capability


def _python_folders() -> list[str]:
    # Not the prefixes themselves, since a virtual environment may be the project's own folder.
    inside = ("bin", "lib", "lib64", "pyvenv.cfg")
    own = [f"{prefix}/{x}" for prefix in (sys.prefix, sys.base_prefix) for x in inside]
    return [*own, *site.getsitepackages()]


def _limit_files(version: int, scratch: str, readable: Iterable[str]) -> None:
    known = 2 ** max(count for since, count in _RIGHTS_SINCE.items() if since <= version) - 1
    handled = struct.pack("QQQ", known, 0, _SCOPES if version >= _SCOPES_SINCE else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    present = [x for x in readable if os.access(x, os.F_OK)]
    rights = {x: _EXECUTE | _READ_FILE | _READ_FOLDER * Path(x).is_dir() for x in present}
    for path, allowed in {**rights, os.devnull: _READ_FILE | _WRITE_FILE, scratch: known}.items():
        opened = os.open(path, os.O_PATH)
        _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, opened), 0)
        os.close(opened)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _limit_calls(version: int) -> None:
    """The filter is classic BPF: each step is (operation, skip if true, skip if false, value)."""
    load, mask, equals, at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x50000 | errno.EPERM)
    ignore = (answer, 0, 0, 0x50000)  # reports success, so that `shutil.copy` works in the scratch
    calls = _CALLS[os.uname().machine]
    socket, socketpair = calls["sockets"]
    refused = [*calls["shared"], _IO_URING]
    refused += calls["truncate"] if version < _TRUNCATION_SINCE else []
    refused += calls["signals"] if version < _SCOPES_SINCE else []
    steps = [(load, 0, 0, 4), (equals, 1, 0, *calls["architecture"]), refuse]
    steps += [(load, 0, 0, 0), (at_least, 0, 1, 2**30), refuse]  # x32's numbers
    for numbers, outcome in ((refused, refuse), ([*calls["metadata"], *_NEWER_METADATA], ignore)):
        steps += [step for number in numbers for step in ((equals, 0, 1, number), outcome)]
    # Unix sockets only, and only where Landlock keeps them from reaching a server outside.
    local = allow if version >= _UNIX_SOCKETS_SINCE else refuse
    steps += [(equals, 0, 4, socket), (load, 0, 0, 16), (equals, 0, 1, 1), local, refuse]
    # A pair of stream sockets, as asyncio makes, cannot be pointed elsewhere.
    steps += [(equals, 0, 4, socketpair), (load, 0, 0, 24), (mask, 0, 0, 15), (equals, 1, 0, 1)]
    steps += [local, allow]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def _landlock_version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def _call(function: str, *arguments: int | bytes) -> int:
    widened = [ctypes.c_long(x) if isinstance(x, int) else x for x in arguments]
    if (result := getattr(ctypes.CDLL(None, use_errno=True), function)(*widened)) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return int(result)
