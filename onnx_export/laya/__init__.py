"""From a Laya checkpoint to a bundle and back. Only `verify` needs torch."""
