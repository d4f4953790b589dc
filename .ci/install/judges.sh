#!/bin/sh
# A real chat server, and onnxruntime-genai's model builder, which needs transformers 5.
set -eu
mkdir -p .tools/bin

if [ ! -x .tools/llama/bin/llama-server ]; then
    micromamba create -y -q -p "$PWD/.tools/llama" -c conda-forge 'llama.cpp=*=cpu*'
fi
ln -sf ../llama/bin/llama-server .tools/bin/llama-server

if [ ! -x .tools/bin/genai-python ]; then
    .venv/bin/python -m venv .tools/genai
    pip=".tools/genai/bin/pip install --quiet --no-compile --disable-pip-version-check"
    $pip torch==2.13.0 # alone and first, or a dependency would pull in the CUDA build
    $pip onnxruntime-genai==0.18.0 'transformers>=5.27,<6' onnx onnx-ir gguf
    $pip --no-deps decider-ai==1.10.0 # the reference for its prompt layout
    printf '#!/bin/sh\nexec "%s/.tools/genai/bin/python" "$@"\n' "$PWD" > .tools/bin/genai-python
    chmod +x .tools/bin/genai-python
fi
