"""Model APIs: the goal, in-process tools and the final answer, with no change to the agent.

A model's reply holds proposed calls or a final answer, and the agent's next request holds the
results. `model` says this without a provider's words, and `chat`, `responses` and `messages`
translate. `threads` tells conversations apart, and `exchange` puts each step before the gate.
"""

from sidecar.protocols.llm.endpoints import LlmDialect

__all__ = ["LlmDialect"]
