# SPDX-License-Identifier: MIT
"""The routes under /v1/shmd, which hold new requests back while they change the engine."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import json
import multiprocessing
import time
from collections.abc import AsyncIterator
from typing import Any

from .._errors import BusyError, Error
from ._engine import cache_resets, check_reset

# vLLM asks for its --api-key only under /v1.
_PREFIX = "/v1/shmd/"
_WAIT = 300.0
_POLL = 0.01
_FIELDS = {"update": ("name", "heap", "path", "wait"), "sleep": ("wait",), "wake_up": ("wait",)}


class Middleware:
    """For vllm serve --middleware shmclient.vllm.Middleware."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._has_routes = False
        self._n_running = 0
        self._turn = asyncio.Lock()
        self._may_sleep = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # As routes they come after vLLM's authentication, whereas this call comes before it.
        if not self._has_routes:
            self._has_routes = True
            scope["app"].router.add_route(_PREFIX + "status", self._status)
            for verb in _FIELDS:
                scope["app"].router.add_route(_PREFIX + verb, self._change, ["POST"])
        is_work = scope["type"] == "websocket" or scope.get("method") == "POST"
        if not is_work or _PREFIX in scope["path"]:
            await self._app(scope, receive, send)
            return

        async with self._turn:
            if self._may_sleep:
                self._may_sleep = await scope["app"].state.engine_client.is_sleeping()
            is_refused = self._may_sleep
            self._n_running += 1
        try:
            app = _failure(503, "the engine is asleep") if is_refused else self._app
            await app(scope, receive, send)
        finally:
            self._n_running -= 1

    async def _status(self, request: Any) -> Any:
        ranks = await request.app.state.engine_client.collective_rpc("shmd_status")
        return _response(200, {"ranks": ranks})

    async def _change(self, request: Any) -> Any:
        engine, verb = request.app.state.engine_client, request.url.path.rpartition("/")[2]
        try:
            fields = _parse(await request.body(), _FIELDS[verb])
        except ValueError as error:
            return _failure(400, str(error))
        try:
            resets = cache_resets(engine) if verb == "update" else []
            async with self._between_requests(engine, fields.pop("wait", _WAIT)):
                if verb == "update":
                    await engine.collective_rpc("shmd_update", kwargs=fields)
                elif verb == "sleep":
                    self._may_sleep = True
                    await engine.sleep()
                else:
                    await engine.wake_up()
                for reset in resets:
                    check_reset(await reset())
                return await self._status(request)
        # vLLM passes a worker's failure on as a bare Exception.
        except Exception as error:
            return _failure(409, str(error))

    @contextlib.asynccontextmanager
    async def _between_requests(self, engine: Any, wait: float) -> AsyncIterator[None]:
        if multiprocessing.current_process().name.startswith("ApiServer_"):
            raise Error(
                errno.EOPNOTSUPP,
                "with --api-server-count, the other servers' requests cannot be held back",
            )
        async with self._turn:
            deadline = time.monotonic() + wait
            # A response in the background outlasts its HTTP request.
            while self._n_running or engine.output_processor.has_unfinished_requests():
                if time.monotonic() >= deadline:
                    raise BusyError(errno.EBUSY, f"requests were still running after {wait:g} s")
                await asyncio.sleep(_POLL)
            yield


def _parse(body: bytes, known: tuple[str, ...]) -> dict[str, Any]:
    fields = json.loads(body or b"{}")
    if not isinstance(fields, dict) or not set(fields) <= set(known):
        raise ValueError(f"the body must be a JSON object with no fields but {', '.join(known)}")
    for key, value in fields.items():
        if key == "wait" and not (isinstance(value, (int, float)) and value >= 0):
            raise ValueError('"wait" must be a number of seconds')
        if key != "wait" and not isinstance(value, str):
            raise ValueError(f'"{key}" must be a string')
    return fields


def _response(status: int, content: object) -> Any:
    from starlette.responses import JSONResponse

    return JSONResponse(content, status)


def _failure(status: int, message: str) -> Any:
    return _response(status, {"error": {"message": message, "code": status}})
