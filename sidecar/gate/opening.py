"""Starting a gate with all that runs behind it, and stopping it without losing a row."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from sidecar.core.errors import Refusal
from sidecar.core.redaction import Redactor
from sidecar.gate.backlog import Backlog
from sidecar.gate.control import Control, Place
from sidecar.gate.folder import PolicySource
from sidecar.gate.gate import Gate
from sidecar.gate.judges import Judges
from sidecar.gate.known import Known, recall
from sidecar.store.logbook import Logbook, open_logbook, state_file
from sidecar.store.tasks import in_background

_LAST_JUDGING_SECONDS = 2.0


def load_key(state: Path) -> bytes:
    """The key of placeholders and of the percentage split. It never goes into the log."""
    path = state / "key"
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        given = os.environ.get("GRAYGATE_KEY")
        if not given and not path.exists():
            # A link appears whole or not at all, so proxies that start together get one key.
            with tempfile.NamedTemporaryFile("w", dir=state) as draft:
                print(secrets.token_hex(32), file=draft, flush=True)
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, path)
        return hashlib.sha256((given or path.read_text()).strip().encode()).digest()
    except OSError as error:
        raise Refusal(f"{state}: {error.strerror}; name a writable folder with --state") from error


@contextlib.asynccontextmanager
async def open_gate(
    place: Place,
    source: PolicySource | Callable[[Logbook], PolicySource],
    judges: Judges,
    *,
    db: str,
    state: Path,
    purpose: str | None = None,
    redact_personal: bool = False,
    stamp: Known | None = None,
) -> AsyncIterator[Gate]:
    """A fleet's sidecar has a `stamp`: the modes to start with if neither the database nor an
    earlier run gives any. Its role may not migrate, and its policies come through the log."""
    key = load_key(state)
    redactor = Redactor(key, redact_personal)
    known_file = None if db.startswith("sqlite") else state_file(state, db, place.scope, ".json")
    known = (known_file and recall(known_file)) or stamp or Known()
    async with judges, open_logbook(db, state, place.scope, migrate=stamp is None) as logbook:
        source = source(logbook) if callable(source) else source
        control = Control(place, source, judges, logbook, redactor.text, known, known_file)
        gate = Gate(place, control, judges, logbook, redactor, key, purpose)
        backlog = Backlog(place.scope, judges, logbook)
        await control.start()
        if not control.outage.ongoing:
            await gate.pins.refresh()
        await logbook.writer.commit(_LAST_JUDGING_SECONDS)
        following = (control.watch_policies, control.watch_orders, gate.pins.run, gate.holds.run)
        try:
            async with in_background(*following, backlog.run):
                yield gate
        finally:
            await gate.drain(_LAST_JUDGING_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(logbook.flush(), _LAST_JUDGING_SECONDS)
            await backlog.finish(_LAST_JUDGING_SECONDS)
