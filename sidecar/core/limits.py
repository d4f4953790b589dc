"""Bounds on what traffic may cost. Past one, shadow passes it unjudged and enforcement refuses."""

MAX_BODY_BYTES = 32 * 2**20  # one message, before and after decompression
MAX_JSON_DEPTH = 128
MAX_SESSIONS = 10_000  # remembered at once; the longest idle is forgotten first
SESSION_IDLE_SECONDS = 30 * 60
MAX_HOLDS = 1_000
MAX_BACKLOG = 100_000  # pending verdicts in one scope
MAX_SESSION_CHARS = 2**18  # of one session's recent results, kept to trace arguments back to
MAX_REMEMBERED_CHARS = 48 * 2**20  # the same, over all sessions
MAX_TIMED_TOOLS = 10_000
MAX_COMMAND_WORDS = 200_000  # in the shell text of one call; a here-document is one word
