"""The recipe that makes the starter judge, and teaches its questions to any Laya checkpoint."""
