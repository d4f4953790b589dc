"""Decision models in Laya's format, run on onnxruntime and tokenizers alone."""
