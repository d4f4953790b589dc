"""Fine-tuning a checkpoint in Laya's format. It needs the `tune` extra."""
