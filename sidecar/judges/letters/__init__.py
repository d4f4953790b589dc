"""Language models as judges: options get letters, and the next token's logits are the answer."""
