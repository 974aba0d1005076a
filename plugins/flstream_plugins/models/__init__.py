"""The bundled models. docs/person.md is the model card."""

from pathlib import Path

PERSON = Path(__file__).with_name("person.safetensors")
