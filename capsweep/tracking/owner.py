"""Keeping a server on loopback from the machine's other users, who can all connect to it."""

import os
import platform
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

App = Callable[[Any, Any, Any], Awaitable[None]]

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"
_LOOPBACK = ("0100007F", "7F000001")  # 127.0.0.1, in either byte order
_REFUSAL = b"This MLflow is another user's. Start your own with: capsweep ui --port OTHER\n"


def for_its_owner(app: App) -> App:
    """An ASGI app that answers only this user and root, through an SSH tunnel too.

    Only Linux tells whose a connection is. Under WSL, the browser is not in Linux.
    """
    if not _TABLES[0].exists() or "microsoft" in platform.release().lower():
        return app

    async def owners_app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or _is_from_the_owner(scope):
            await app(scope, receive, send)
        elif scope["type"] == "http":
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": _REFUSAL})

    return owners_app


def _is_from_the_owner(scope: Any) -> bool:
    if not scope.get("client") or scope["client"][0] != "127.0.0.1":
        return False
    own_end = tuple(f"{host}:{scope['client'][1]:04X}" for host in _LOOPBACK)
    servers_end = tuple(f"{host}:{scope['server'][1]:04X}" for host in _LOOPBACK)
    for table in _TABLES:
        if not table.exists():
            continue
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, state, _, _, _, user, *_ = line.split()
            if state == _ESTABLISHED and local.endswith(own_end) and remote.endswith(servers_end):
                return int(user) in (os.geteuid(), 0)
    return False
