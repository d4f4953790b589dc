"""A layout file and a checkpoint's own descriptions become a bundle's settings."""

import json
import math
from pathlib import Path
from typing import Any, NoReturn, get_args

import msgspec
import yaml
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct

from sidecar.core.errors import Refusal
from sidecar.core.questions import QuestionType
from sidecar.judges.letters.settings import Layout, Settings, Temperature

LAYOUTS = Path(__file__).parent / "layouts"
DECIDER_CONFIG = "decider_config.json"

_USER_WORDS = "\0the user's words\0"


class _Curve(Struct):
    a: float
    b: float
    min: float = 0.05


class _DeciderConfig(Struct):
    temperature: Temperature = 1.0
    temperature_by_type: dict[QuestionType, Temperature] = {}
    temperature_by_options: _Curve | None = None
    isolated_levels: bool = False
    neutralize_none: bool = True
    layout: str | None = None
    chat_template: bool = False


def read_settings(source: Path, layout: str | None, context_tokens: int | None) -> Settings:
    name = layout or ("decider" if (source / DECIDER_CONFIG).exists() else "chat")
    found = _read_layout(name)
    if name == "decider":
        found = _as_configured(found, source / DECIDER_CONFIG)
    longest = min(found.max_tokens, context_tokens or found.max_tokens)
    found = msgspec.structs.replace(found, max_tokens=longest)
    opening, closing = _chat_frame(source, found.system) if found.chat else ("", "")
    return Settings(layout=found, opening=opening, closing=closing)


def _read_layout(name: str) -> Layout:
    shipped = {file.stem: file for file in sorted(LAYOUTS.glob("*.yaml"))}
    file = shipped.get(name, Path(name))
    try:
        return msgspec.convert(yaml.safe_load(file.read_bytes()), Layout)
    except OSError as error:
        known = ", ".join(shipped)
        raise Refusal(f"{name}: {error.strerror}; a layout is a file, or one of {known}") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise Refusal(f"the layout {file} is not valid: {error}") from None


def _as_configured(layout: Layout, file: Path) -> Layout:
    try:
        config = msgspec.json.decode(file.read_bytes(), type=_DeciderConfig, strict=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"the decider layout needs the checkpoint's {file.name}: {error}") from None
    chat = config.layout == "chat" or config.chat_template
    usual = dict.fromkeys(get_args(QuestionType), config.temperature)
    curve = config.temperature_by_options
    counts = range(2, len(layout.letters) + 1)
    return msgspec.structs.replace(
        layout,
        chat=chat,
        cue=layout.cue.lstrip() if chat else layout.cue,
        level=layout.level if config.isolated_levels else None,
        variables={"neutralize_none": config.neutralize_none},
        temperatures=usual | config.temperature_by_type,
        temperatures_by_count=(
            {str(n): max(curve.min, curve.a + curve.b * math.log(n)) for n in counts}
            if curve
            else {}
        ),
    )


def _chat_frame(source: Path, system: str | None) -> tuple[str, str]:
    """What the checkpoint's chat template puts around one user's turn, with thinking off."""
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    file = source / "chat_template.jinja"
    template = file.read_text("utf-8") if file.exists() else config.get("chat_template")
    if not isinstance(template, str):
        raise Refusal(f"{source} has no chat template; give --layout one with `chat: false`")
    turns = [{"role": "system", "content": system}] if system else []
    turns.append({"role": "user", "content": _USER_WORDS})
    tokens = {name: _spelling(config.get(name)) for name in ("bos_token", "eos_token")}
    templates = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    try:
        text = templates.from_string(template).render(
            messages=turns,
            add_generation_prompt=True,
            enable_thinking=False,
            raise_exception=_raise,
            **tokens,
        )
        opening, closing = text.split(_USER_WORDS)
    except (TemplateError, ValueError) as error:
        raise Refusal(f"the chat template of {source} refuses this layout: {error}") from None
    return opening, closing + "</think>\n\n" * closing.rstrip().endswith("<think>")


def _spelling(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token or "")


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
